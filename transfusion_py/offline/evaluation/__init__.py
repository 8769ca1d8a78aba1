"""Scores detections against ground truth, and tells whether two detectors agree."""
