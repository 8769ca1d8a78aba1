"""A lidar simulator: random streets with traffic, scanned by ray casting, with exact ground truth.

`street` and `training_scenes` build a scene out of `objects`, `planned_traffic` moves them, `scan`
measures one cloud, and `recorder` writes a drive as a bag.
"""
