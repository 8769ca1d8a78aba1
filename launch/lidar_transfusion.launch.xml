<?xml version="1.0"?>
<!-- For Autoware's include: the same arguments and defaults as the C++ node's file of this name.
     The model is always the one at model_path. -->
<launch>
  <arg name="input/pointcloud" default="/sensing/lidar/pointcloud"/>
  <arg name="output/objects" default="objects"/>
  <arg name="data_path" default="$(env HOME)/autoware_data"/>
  <arg name="model_name" default="transfusion"/>
  <let name="named_model_path" value="$(var model_path '')"/>
  <arg name="model_path" default="$(var data_path)/lidar_transfusion"/>
  <arg name="model_param_path" default="$(find-pkg-share transfusion_py)/config/$(var model_name).param.yaml"/>
  <arg name="ml_package_param_path" default="$(var model_path)/$(var model_name)_ml_package.param.yaml"/>
  <arg name="class_remapper_param_path" default="$(find-pkg-share transfusion_py)/config/detection_class_remapper.param.yaml"/>
  <arg name="common_param_path" default="$(find-pkg-share transfusion_py)/config/transfusion_common.param.yaml"/>
  <arg name="build_only" default="false"/>
  <arg name="log_level" default="info"/>
  <arg name="use_pointcloud_container" default="false"/>
  <arg name="pointcloud_container_name" default="pointcloud_container"/>

  <arg name="transfusion_py_param_path" default="$(find-pkg-share transfusion_py)/config/transfusion_py.param.yaml"/>
  <arg name="message_package" default="autoware_perception_msgs"/>
  <arg name="auto_setup" default="false"/>
  <arg name="tracking" default="false"/>
  <arg name="output/tracks" default="tracks"/>
  <arg name="output/obstacles" default="obstacles"/>

  <log if="$(var use_pointcloud_container)" message="A Python node cannot join a container, so it gets its own process."/>

  <group>
    <!-- Finds the model in data_path or in data_path/ml_models, and expands the substitutions in
         the parameter files. allow_substs would let a model folder's file run commands. -->
    <include file="$(find-pkg-share transfusion_py)/launch/model_files.launch.py"/>

    <node pkg="transfusion_py" exec="lidar_transfusion_node" name="lidar_transfusion" output="screen" args="--ros-args --log-level $(var log_level)">
      <remap from="~/input/pointcloud" to="$(var input/pointcloud)"/>
      <remap from="~/output/objects" to="$(var output/objects)"/>
      <remap from="~/output/tracks" to="$(var output/tracks)"/>
      <remap from="~/output/obstacles" to="$(var output/obstacles)"/>
      <!-- Gives onnx_path if the files below do not, so that the node never picks another model. -->
      <param from="$(find-pkg-share transfusion_py)/config/launch_defaults.param.yaml" allow_substs="true"/>
      <param from="$(var model_param_path)"/>
      <param from="$(var ml_package_param_path)"/>
      <param from="$(var class_remapper_param_path)"/>
      <param from="$(var common_param_path)"/>
      <param from="$(var transfusion_py_param_path)"/>
      <param name="message_package" value="$(var message_package)"/>
      <param name="build_only" value="$(var build_only)"/>
      <param name="auto_setup" value="$(var auto_setup)"/>
      <param name="tracking" value="$(var tracking)"/>
    </node>
  </group>
</launch>
