# The values of Autoware's model v2.1. Every model brings a file of this name in its own folder.
/**:
  ros__parameters:
    class_names: ["CAR", "TRUCK", "BUS", "BICYCLE", "PEDESTRIAN"]
    voxels_num: [5000, 30000, 60000]
    point_cloud_range: [-92.16, -92.16, -3.0, 92.16, 92.16, 7.0]
    voxel_size: [0.24, 0.24, 10.0]
    num_proposals: 500
