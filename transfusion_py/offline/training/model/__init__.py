"""The built-in network in PyTorch. Training and export share each of its steps."""
