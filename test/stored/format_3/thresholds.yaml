# Score thresholds of best F1 within 2 m, fitted by `transfusion evaluate`.
# A value needs 30 objects, each counted once a second. With fewer it is pooled.
# Rows are the network's classes, before remapping. The last distance lies beyond the grid.
/**:
  ros__parameters:
    detection_score_thresholds:
      distance_bin_upper_limits: [25.0, 50.0, 90.0, 200.0]
      min_confidence_scores:
        # CAR, 0 to 25 m: fallback to score_threshold: too little ground truth
        # CAR, 25 to 50 m: fallback to score_threshold: too little ground truth
        # CAR, 50 to 90 m: fallback to score_threshold: too little ground truth
        # CAR, 90 to 200 m: fallback to score_threshold: too little ground truth
        CAR: [0.1000, 0.1000, 0.1000, 0.1000]
        # TRUCK, 0 to 25 m: fallback to score_threshold: too little ground truth
        # TRUCK, 25 to 50 m: fallback to score_threshold: too little ground truth
        # TRUCK, 50 to 90 m: fallback to score_threshold: too little ground truth
        # TRUCK, 90 to 200 m: fallback to score_threshold: too little ground truth
        TRUCK: [0.1000, 0.1000, 0.1000, 0.1000]
        # BUS, 0 to 25 m: fallback to score_threshold: too little ground truth
        # BUS, 25 to 50 m: fallback to score_threshold: too little ground truth
        # BUS, 50 to 90 m: fallback to score_threshold: too little ground truth
        # BUS, 90 to 200 m: fallback to score_threshold: too little ground truth
        BUS: [0.1000, 0.1000, 0.1000, 0.1000]
        # BICYCLE, 0 to 25 m: fallback to score_threshold: too little ground truth
        # BICYCLE, 25 to 50 m: fallback to score_threshold: too little ground truth
        # BICYCLE, 50 to 90 m: fallback to score_threshold: too little ground truth
        # BICYCLE, 90 to 200 m: fallback to score_threshold: too little ground truth
        BICYCLE: [0.1000, 0.1000, 0.1000, 0.1000]
        # PEDESTRIAN, 0 to 25 m: fallback to score_threshold: too little ground truth
        # PEDESTRIAN, 25 to 50 m: fallback to score_threshold: too little ground truth
        # PEDESTRIAN, 50 to 90 m: fallback to score_threshold: too little ground truth
        # PEDESTRIAN, 90 to 200 m: fallback to score_threshold: too little ground truth
        PEDESTRIAN: [0.1000, 0.1000, 0.1000, 0.1000]
# This checksum keeps `evaluate` from replacing the file once you have edited it: 9cc4146c
