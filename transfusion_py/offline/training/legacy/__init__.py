"""Weights and checkpoints in earlier formats, and the dense network that some belong to."""
