# The settings of OpenPCDet's CustomDataset. The grid is one that its voxel models accept.
DATASET: CustomDataset
DATA_PATH: ../data/custom
CLASS_NAMES: [Car, Truck, Bus, Trailer, Motorcycle, Bicycle, Pedestrian]
MAP_CLASS_TO_KITTI: {Car: Car, Truck: Car, Bus: Car, Trailer: Car, Motorcycle: Cyclist,
  Bicycle: Cyclist, Pedestrian: Pedestrian, Unknown: Car}
POINT_CLOUD_RANGE: [-76.8, -76.8, -2.0, 76.8, 76.8, 4.0]
DATA_SPLIT: {train: train, test: val}
INFO_PATH:
  train: [custom_infos_train.pkl]
  test: [custom_infos_val.pkl]
POINT_FEATURE_ENCODING:
  encoding_type: absolute_coordinates_encoding
  used_feature_list: [x, y, z, intensity]
  src_feature_list: [x, y, z, intensity]
DATA_AUGMENTOR:
  DISABLE_AUG_LIST: []
  AUG_CONFIG_LIST:
  - NAME: random_world_flip
    ALONG_AXIS_LIST: [x, y]
DATA_PROCESSOR:
- {NAME: mask_points_and_boxes_outside_range, REMOVE_OUTSIDE_BOXES: true}
- NAME: shuffle_points
  SHUFFLE_ENABLED: {train: true, test: false}
- NAME: transform_points_to_voxels
  VOXEL_SIZE: [0.1, 0.1, 0.15]
  MAX_POINTS_PER_VOXEL: 5
  MAX_NUMBER_OF_VOXELS: {train: 150000, test: 150000}
