"""Tells whether two detectors agree on the same frames."""
