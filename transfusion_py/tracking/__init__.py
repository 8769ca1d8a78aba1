"""Follows detections from frame to frame, and gives them ids, velocities and steady boxes.

Importing a module of this package compiles its kernels, so import it only when tracking is on.
"""
