"""Boxes, transforms, poses over time, overlap, and the sensor's mount."""
