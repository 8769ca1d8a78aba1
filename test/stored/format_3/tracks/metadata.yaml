rosbag2_bagfile_information:
  compression_format: ''
  compression_mode: ''
  custom_data: null
  duration:
    nanoseconds: 300000000
  files:
  - duration:
      nanoseconds: 300000000
    message_count: 8
    path: tracks.mcap
    starting_time:
      nanoseconds_since_epoch: 1700000000000000000
  message_count: 8
  relative_file_paths:
  - tracks.mcap
  ros_distro: rosbags
  starting_time:
    nanoseconds_since_epoch: 1700000000000000000
  storage_identifier: mcap
  topics_with_message_count:
  - message_count: 4
    topic_metadata:
      name: /objects
      offered_qos_profiles: ''
      serialization_format: cdr
      type: autoware_perception_msgs/msg/DetectedObjects
      type_description_hash: 
        RIHS01_2facd6b15786cbd1f720cdd23d22e6d60d2e7e83b8dff8fd401330e24edb187b
  - message_count: 4
    topic_metadata:
      name: /tracks
      offered_qos_profiles: ''
      serialization_format: cdr
      type: autoware_perception_msgs/msg/TrackedObjects
      type_description_hash: 
        RIHS01_3559bd4e62ce8a4d96e32720c02bbe656cc090bb2b3f3f91f52a7c3ab095417a
  version: 8
