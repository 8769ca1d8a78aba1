# The parameters that Autoware's node does not have, at their defaults. See docs/parameters.md.
/**:
  ros__parameters:
    sampling_mode: clean
    sampling_offset: 0
    execution_provider: auto
    preprocess_device: cpu
    message_package: auto
    model_frame_id: ""
    # mount: [0.0, 0.0, 1.9, 0.0, 0.0, 0.0]
    intensity_field: ""
    intensity_scale: 1.0
    drop_zero_points: true
    densification_max_age_s: 0.0
    input_reliability: best_effort
    input_depth: 5
