"""Checks of a sensor's clouds over time, for faults that would spoil the boxes without an error."""
