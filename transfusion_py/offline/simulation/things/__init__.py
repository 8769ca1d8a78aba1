"""What stands and moves on a street. Each function makes one random thing out of solids."""
