"""Shows clouds with their boxes: as a picture, as an animation, or in 3D in Rerun."""
