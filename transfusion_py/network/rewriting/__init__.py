"""Graph rewrites that give the same outputs in less time and memory."""
