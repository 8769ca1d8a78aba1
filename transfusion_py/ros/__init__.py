"""The ROS 2 node. A cloud passes these modules, in this order:

node.py         the subscription; sensor/merging.py groups the lidars' clouds into frames
cloud_queue.py  it waits for its pose from tf_listener.py, and then for the worker's thread
worker.py       runs the pipeline on the newest frame, and counts the outcome in health.py
publishers.py   the objects, the tracks and the obstacles
"""
