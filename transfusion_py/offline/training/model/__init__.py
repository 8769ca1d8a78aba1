"""The small networks in PyTorch, and their losses. Training and export run the same modules.

`sparse` is the network that a new run trains. `dense` is that of earlier releases, which is kept so
that their checkpoints and weights can still be trained. The modules beside them serve both.
"""
