"""The built-in network in PyTorch: its examples, its training and its export."""
