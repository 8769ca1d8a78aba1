"""How numba compiles the kernels, and the vector operations that they call."""
