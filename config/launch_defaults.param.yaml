# The launch files give this one first. As inline values these would beat every later file in a
# namespace, because ROS lets a node's full name win over a wildcard.
/**:
  ros__parameters:
    model: auto
    onnx_path: "$(var model_path)/transfusion.onnx"
