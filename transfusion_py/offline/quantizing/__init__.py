"""Quantizes a float model to int8, and checks the result against it."""
