/**:
  ros__parameters:
    class_names: [CAR, TRUCK, BUS, BICYCLE, PEDESTRIAN]
    voxels_num: [5000, 30000, 60000]
    point_cloud_range: [-64.0, -64.0, -3.0, 64.0, 64.0, 7.0]
    voxel_size: [0.25, 0.25, 10.0]
    num_proposals: 500
    densification_num_past_frames: 0
    circle_nms_dist_threshold: 0.25
    iou_nms_threshold: 0.4
