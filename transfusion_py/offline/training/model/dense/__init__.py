"""The dense network of earlier releases. Stored weights depend on every number in it."""
