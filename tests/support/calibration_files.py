"""One camera, as each calibration tool saves it."""

import numpy as np

MATRIX = [[900.0, 0, 1010], [0, 910, 500], [0, 0, 1]]
WIDE = [-0.28, 0.08, 0.002, -0.001, -0.009]

OPENCV_YAML = """%YAML:1.0
---
calibration_time: "Sat Jan  2 12:00:00 2027"
image_width: 1920
image_height: 1080
fisheye_model: 0
camera_matrix: !!opencv-matrix
   rows: 3
   cols: 3
   dt: d
   data: [ 9.0e+02, 0., 1010., 0.,
       910., 500., 0., 0., 1. ]
distortion_coefficients: !!opencv-matrix
   rows: 5
   cols: 1
   dt: d
   data: [ -2.8e-01, 8e-2, 2.0e-03, -1.0e-03, -9.0e-03 ]
"""
ROS_YAML = """image_width: 1920
image_height: 1080
camera_name: caméra
camera_matrix: {rows: 3, cols: 3, data: [900, 0, 1010, 0, 910, 500, 0, 0, 1]}
distortion_model: plumb_bob
distortion_coefficients: {rows: 1, cols: 5, data: [-0.28, 0.08, 0.002, -0.001, -0.009]}
rectification_matrix: {rows: 3, cols: 3, data: [1, 0, 0, 0, 1, 0, 0, 0, 1]}
projection_matrix: {rows: 3, cols: 4, data: [700, 0, 990, 0, 0, 800, 490, 0, 0, 0, 1, 0]}
"""
ROS_TOPIC = """header: {frame_id: camera}
height: 1080
width: 1920
distortion_model: "plumb_bob"
D: [-0.28, 0.08, 0.002, -0.001, -0.009]
K: [900.0, 0.0, 1010.0, 0.0, 910.0, 500.0, 0.0, 0.0, 1.0]
R: [1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]
---
"""
OPENCV_JSON = {
    "image_size": [1920, 1080],
    "cameraMatrix": {"type_id": "opencv-matrix", "rows": 3, "cols": 3, "dt": "d", "data": np.ravel(MATRIX).tolist()},
    "distCoeffs": {"type_id": "opencv-matrix", "rows": 1, "cols": 5, "dt": "d", "data": WIDE},
}
PLAIN_JSON = {"mtx": MATRIX, "dist": [WIDE], "resolution": {"width": 1920, "height": 1080}}
OPENCV_XML = """<?xml version="1.0"?>
<opencv_storage>
<image_width>1920</image_width><image_height>1080</image_height>
<camera_matrix type_id="opencv-matrix"><rows>3</rows><cols>3</cols><dt>d</dt><data>
  9.0e+02 0. 1010. 0. 910. 500. 0. 0. 1.</data></camera_matrix>
<distortion_coefficients type_id="opencv-matrix"><rows>5</rows><cols>1</cols><dt>d</dt><data>
  -0.28 0.08 0.002 -0.001 -0.009</data></distortion_coefficients>
</opencv_storage>
"""
ANIPOSE = f"""[cam_0]
name = "left"
size = [ 1920, 1080,]
matrix = {MATRIX}
distortions = {WIDE}
rotation = [ 0.1, 0.2, 0.3,]
translation = [ 10.0, 20.0, 3000.0,]
"""
KALIBR = """cam0:
  camera_model: pinhole
  intrinsics: [900, 910, 1010, 500]
  distortion_model: radtan
  distortion_coeffs: [-0.28, 0.08, 0.002, -0.001]
  resolution: [1920, 1080]
"""
REALSENSE = {"width": 1920, "height": 1080, "fx": 900, "fy": 910, "ppx": 1010, "ppy": 500, "coeffs": WIDE}
REALSENSE["model"] = "distortion.inverse_brown_conrady"
OPEN3D = {"width": 1920, "height": 1080, "intrinsic_matrix": [900, 0, 0, 0, 910, 0, 1010, 500, 1]}
