"""ROS messages as bytes. Nothing here needs ROS."""
