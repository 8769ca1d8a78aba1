"""From the network's three output tensors to final boxes, as the C++ node does it."""
