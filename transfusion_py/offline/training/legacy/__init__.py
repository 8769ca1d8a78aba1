"""Weights and checkpoints in earlier formats, and the dense network that some belong to.

The rest of training enters here only by `migration.upgrade`.
"""
