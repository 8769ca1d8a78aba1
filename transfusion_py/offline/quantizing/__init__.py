"""Makes an int8 model of a float one, and checks it against its source."""
