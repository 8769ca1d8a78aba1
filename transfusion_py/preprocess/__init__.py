"""Turns a cloud's points into the network's three input tensors."""
