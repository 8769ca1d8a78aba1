# The values that are commented out are defaults, which a model's folder may replace with its own.
# A value that you set here, or in any other file or argument, wins over the model's.
/**:
  ros__parameters:
    # trt_precision: fp16
    cloud_capacity: 2000000
    onnx_path: "$(var model_path)/transfusion.onnx"
    engine_path: "$(var model_path)/transfusion.engine"
    # densification_num_past_frames: 1
    densification_world_frame_id: map
    # circle_nms_dist_threshold: 0.5
    # iou_nms_search_distance_2d: 10.0
    # iou_nms_threshold: 0.1
    yaw_norm_thresholds: [0.3, 0.3, 0.3, 0.3, 0.0]
    score_threshold: 0.1
