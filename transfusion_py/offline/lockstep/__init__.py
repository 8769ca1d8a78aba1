"""Feeds a recording to running nodes, one cloud at a time."""
