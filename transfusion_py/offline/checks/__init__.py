"""Checks that users run on their own machine: of a model, of the machine, of an input."""
