"""Pillars built on the GPU, for `preprocess_device: cuda`. Needs the extra of that name."""
