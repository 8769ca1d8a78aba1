<?xml version="1.0"?>
<package format="3">
  <name>transfusion_py</name>
  <version>0.2.0</version>
  <description>
    Finds road users in lidar clouds with TransFusion-L. Stands in for autoware_lidar_transfusion.
  </description>
  <maintainer email="transfusion_py@example.invalid">The transfusion_py project</maintainer>
  <license>Apache-2.0</license>

  <exec_depend>rclpy</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>tf2_ros_py</exec_depend>
  <exec_depend>tf2_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>visualization_msgs</exec_depend>
  <exec_depend>autoware_perception_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <exec_depend>rviz2</exec_depend>
  <!-- `ros2 bag play` needs it on Humble for the bags that `detect` and `simulate` write. -->
  <exec_depend>rosbag2_storage_mcap</exec_depend>
  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <!-- numba, ONNX Runtime and the rest of setup.py's list come from pip: the versions that rosdep
       would install are too old, or it has none. -->

  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
