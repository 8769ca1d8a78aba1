"""Encoders and decoders between boxes and the bytes of ROS messages. Nothing here needs ROS."""
