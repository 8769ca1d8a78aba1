"""Bags, cloud files, data sets, JSON Lines and ROS messages, all without ROS."""
