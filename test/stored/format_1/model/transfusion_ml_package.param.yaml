/**:
  ros__parameters:
    class_names:
    - CAR
    - TRUCK
    - BUS
    - BICYCLE
    - PEDESTRIAN
    num_proposals: 500
    point_cloud_range:
    - -92.16
    - -92.16
    - -3.0
    - 92.16
    - 92.16
    - 7.0
    voxel_size:
    - 0.24
    - 0.24
    - 10.0
    voxels_num:
    - 5000
    - 30000
    - 60000
