"""Pillars built on the GPU, for `preprocess_device: cuda`. Needs the extra `cuda12` or `cuda13`."""
