"""Turns the network's three output tensors into boxes, as Autoware's C++ node does."""
