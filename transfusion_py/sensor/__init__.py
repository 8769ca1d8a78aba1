"""What is known of one lidar or rig: tf, poses, mount, de-skewing, merging and checks."""
