"""Shows clouds with their boxes: as a picture, or in 3D in Rerun."""
