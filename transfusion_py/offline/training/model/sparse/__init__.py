"""The sparse network, which computes only where something stands above the ground."""
