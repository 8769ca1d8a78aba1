"""The tools that never run on a vehicle, such as replay, evaluation and training.

The node imports nothing from here.
"""
