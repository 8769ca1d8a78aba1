/**:
  ros__parameters:
    diagnostics:
      max_allowed_processing_time_ms: 200.0
      max_acceptable_consecutive_delay_ms: 1000.0
      validation_callback_interval_ms: 100.0
