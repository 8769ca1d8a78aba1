"""Reads ROS 2 bags (sqlite3 or MCAP) and ROS 1 bags, even cut-off ones, and writes ROS 2 bags."""
