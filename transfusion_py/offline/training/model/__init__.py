"""The small networks in PyTorch, and their losses. Training and export run the same modules.

`sparse` is the network that a new run trains. `dense` is the network of earlier releases. It is
kept so that their checkpoints and weights can still be trained. Both use the other modules here.
"""
