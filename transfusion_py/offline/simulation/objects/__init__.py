"""What stands and moves on a street. Each function makes one random shape out of solids."""
