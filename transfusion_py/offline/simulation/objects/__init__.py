"""The objects of a street. Each `build_` function returns one random `Shape`."""
