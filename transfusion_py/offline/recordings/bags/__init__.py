"""Recordings: rosbag2 on sqlite3 or MCAP, and ROS 1 bags, whole or cut off."""
