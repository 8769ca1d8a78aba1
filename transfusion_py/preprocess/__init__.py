"""From points to the network's three input tensors."""
