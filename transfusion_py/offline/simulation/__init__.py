"""Random streets, and the lidars that see them."""
