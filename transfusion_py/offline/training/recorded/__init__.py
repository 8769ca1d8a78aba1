"""Examples from the user's own recordings. Nothing here needs PyTorch."""
