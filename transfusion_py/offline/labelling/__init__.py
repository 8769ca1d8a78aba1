"""Labels a recording with a model, more slowly and more exactly than `detect` does."""
