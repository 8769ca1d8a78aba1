"""Labels a recording with a model, more slowly and more accurately than `detect` does."""
