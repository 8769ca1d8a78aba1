# Score thresholds of best F1 within 2 m, fitted by `transfusion evaluate`.
# A value needs 30 objects, each counted once a second. With fewer it is pooled.
# Rows are the network's classes, before remapping. The last distance lies beyond the grid.
/**:
  ros__parameters:
    detection_score_thresholds:
      distance_bin_upper_limits: [25.0, 50.0, 90.0, 200.0]
      min_confidence_scores:
        # CAR, 0 to 25 m: 405 true boxes, precision 0.99, recall 0.98
        # CAR, 25 to 50 m: 554 true boxes, precision 0.88, recall 0.80
        # CAR, 50 to 90 m: 347 true boxes, precision 0.83, recall 0.54
        # CAR, 90 to 200 m: too few to fit, so a fallback pooled over CAR at all distances
        CAR: [0.4552, 0.1161, 0.1028, 0.1086]
        # TRUCK, 0 to 25 m: too few to fit, so a fallback pooled over all classes
        # TRUCK, 25 to 50 m: too few to fit, so a fallback pooled over all classes
        # TRUCK, 50 to 90 m: too few to fit, so a fallback pooled over all classes
        # TRUCK, 90 to 200 m: too few to fit, so a fallback pooled over all classes
        TRUCK: [0.1256, 0.1256, 0.1256, 0.1256]
        # BUS, 0 to 25 m: too few to fit, so a fallback pooled over all classes
        # BUS, 25 to 50 m: too few to fit, so a fallback pooled over all classes
        # BUS, 50 to 90 m: too few to fit, so a fallback pooled over all classes
        # BUS, 90 to 200 m: too few to fit, so a fallback pooled over all classes
        BUS: [0.1256, 0.1256, 0.1256, 0.1256]
        # BICYCLE, 0 to 25 m: too few to fit, so a fallback pooled over BICYCLE at all distances
        # BICYCLE, 25 to 50 m: too few to fit, so a fallback pooled over BICYCLE at all distances
        # BICYCLE, 50 to 90 m: too few to fit, so a fallback pooled over BICYCLE at all distances
        # BICYCLE, 90 to 200 m: too few to fit, so a fallback pooled over BICYCLE at all distances
        BICYCLE: [0.1295, 0.1295, 0.1295, 0.1295]
        # PEDESTRIAN, 0 to 25 m: too few to fit, so a fallback pooled over PEDESTRIAN at all distances
        # PEDESTRIAN, 25 to 50 m: 92 true boxes, precision 0.53, recall 0.10
        # PEDESTRIAN, 50 to 90 m: too few to fit, so a fallback pooled over PEDESTRIAN at all distances
        # PEDESTRIAN, 90 to 200 m: too few to fit, so a fallback pooled over PEDESTRIAN at all distances
        PEDESTRIAN: [0.1219, 0.1214, 0.1219, 0.1219]
