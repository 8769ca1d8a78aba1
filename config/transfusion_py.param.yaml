# The parameters that Autoware's node does not have, at their defaults. See docs/parameters.md.
/**:
  ros__parameters:
    sampling_mode: "clean"
    sampling_offset: 0
    pillar_sampling: "first"
    execution_provider: "auto"
    num_threads: 0
    optimize_graph: true
    preprocess_device: "cpu"
    message_package: "auto"
    auto_setup: true
    deskew: true
    model_frame_id: ""
    # mount: []
    # ego_crop: []
    intensity_field: ""
    intensity_scale: 1.0
    drop_zero_points: true
    densification_max_age_s: 0.0
    # extra_input_topics: []
    input_reliability: "best_effort"
    input_depth: 5
    min_points_per_box: 0
    tracking: false
    # detection_score_thresholds.distance_bin_upper_limits: []
    # detection_score_thresholds.min_confidence_scores.UNKNOWN: []
    # detection_score_thresholds.min_confidence_scores.CAR: []
    # detection_score_thresholds.min_confidence_scores.TRUCK: []
    # detection_score_thresholds.min_confidence_scores.BUS: []
    # detection_score_thresholds.min_confidence_scores.TRAILER: []
    # detection_score_thresholds.min_confidence_scores.MOTORCYCLE: []
    # detection_score_thresholds.min_confidence_scores.BICYCLE: []
    # detection_score_thresholds.min_confidence_scores.PEDESTRIAN: []
