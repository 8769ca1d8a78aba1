# Nav2's local costmap, which marks from this package's obstacles and clears from the raw cloud.
# Copy it into your Nav2 parameters, and change the lines that say "your".
# Its keys were checked against Nav2's source. It has not been run with Nav2.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom  # your odometry's frame
      robot_base_frame: base_link
      robot_radius: 0.4  # your robot's
      update_frequency: 10.0
      publish_frequency: 2.0
      rolling_window: true
      width: 20
      height: 20
      resolution: 0.1  # the obstacles' spacing
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        # Nav2 takes all heights in global_frame, where a ramp changes them. The obstacles are chosen
        # by their height above the ground already, so these limits let every point through.
        min_obstacle_height: -1000.0
        max_obstacle_height: 1000.0
        observation_sources: obstacles lidar
        obstacles:
          topic: /obstacles
          data_type: PointCloud2
          marking: true
          clearing: false
          min_obstacle_height: -1000.0
          max_obstacle_height: 1000.0
          obstacle_max_range: 10.0
          # In seconds. A skipped frame publishes nothing, and after this time the costmap is stale.
          expected_update_rate: 0.5
        # Repeat this source for each further lidar.
        lidar:
          topic: /points  # your lidar's
          data_type: PointCloud2
          marking: false
          clearing: true
          min_obstacle_height: -1000.0
          max_obstacle_height: 1000.0
          raytrace_max_range: 11.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8
        cost_scaling_factor: 3.0
