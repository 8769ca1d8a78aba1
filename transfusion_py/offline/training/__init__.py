"""Trains the small model. Begin at `train` in train.py, which names every step in its order.

options.py      what the user has asked for
start.py        the starting model, and whether a stored checkpoint is resumed
recorded/       examples from the user's recordings; simulated.py makes the others
trainer.py      the training loop, which runs network.py with optimiser.py
validation.py   the held-out examples, on which a network is scored
finishing.py    the average with the starting model, and the scores' calibration
model_folder.py the files that come out, with export.py and card.py
legacy/         the weights and checkpoints of earlier formats
"""
