"""Reads and writes bags, cloud files, data sets, JSON Lines and run records."""
