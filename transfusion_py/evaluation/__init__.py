"""Scores detections against truth, and compares two detectors."""
