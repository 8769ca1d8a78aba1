"""Writes boxes for other programs: as a labelling tool's folder with their clouds, or as a table."""
