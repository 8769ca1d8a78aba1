"""Rewrites a graph so that it gives the same outputs in less time and memory."""
