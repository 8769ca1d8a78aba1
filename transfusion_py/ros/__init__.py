"""The node, `drive`, and all else that imports rclpy."""
