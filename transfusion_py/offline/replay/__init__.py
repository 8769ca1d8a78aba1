"""Runs the detector over recorded clouds, without ROS."""
