"""How the objects of a street move: at a steady rate for a moment, or as planned traffic."""
