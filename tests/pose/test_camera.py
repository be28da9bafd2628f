import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from calibration_files import (
    ANIPOSE,
    KALIBR,
    MATRIX,
    OPEN3D,
    OPENCV_JSON,
    OPENCV_XML,
    OPENCV_YAML,
    PLAIN_JSON,
    REALSENSE,
    ROS_TOPIC,
    ROS_YAML,
    WIDE,
)
from helpers import DATA
from hypothesis import given
from hypothesis import strategies as st

from graformer_deploy import Camera, InputError
from graformer_deploy.pose.calibration import read_calibration
from graformer_deploy.pose.lens import Lens, undistort
from graformer_deploy.pose.operations import ArrayOperations

CAMERA = Camera((1920, 1080), (900, 910), (1010, 500), WIDE)


def load(tmp_path, content):
    path = tmp_path / "camera"
    path.write_bytes((content if isinstance(content, str) else json.dumps(content, indent="\t")).encode())
    return Camera.load(path)


@pytest.mark.parametrize(
    "content",
    [OPENCV_YAML, "\ufeff" + OPENCV_YAML.replace("\n", "\r\n"), ROS_YAML, ROS_TOPIC * 2, OPENCV_JSON, PLAIN_JSON],
    ids=["opencv", "windows", "ros", "topic", "json", "plain"],
)
def test_calibration_files(tmp_path, content):
    assert load(tmp_path, content) == CAMERA


@pytest.mark.parametrize(
    ("content", "distortion"),
    [
        (OPENCV_XML, WIDE),
        (ANIPOSE + "[metadata]\nerror = 0.3", WIDE),
        (ANIPOSE.replace(", -0.009", "") + "fisheye = false", WIDE[:4]),
        (KALIBR, WIDE[:4]),
        (REALSENSE, WIDE),
        (OPEN3D, None),
        ({"class_name": "PinholeCameraParameters", "extrinsic": np.eye(4).ravel().tolist(), "intrinsic": OPEN3D}, None),
        ({"size": [1920, 1080], "intrinsics": {"fx": 900, "fy": 910, "cx": 1010, "cy": 500}, "dist": WIDE}, WIDE),
    ],
    ids=["xml", "anipose", "pose2sim", "kalibr", "realsense", "open3d", "open3d's parameters", "nested"],
)
def test_other_tools_calibrations(tmp_path, content, distortion):
    assert load(tmp_path, content) == replace(CAMERA, distortion=distortion)


@pytest.mark.parametrize("name", ["kalibr.yaml", "open3d.json", "realsense.json", "toml.toml", "xml.xml"])
def test_one_camera_as_five_tools_save_it(name):
    camera = Camera.load(DATA / "cases" / f"camera_{name}")
    assert camera.lens_numbers().tolist() == [1145, 1145, 500, 500, *[0] * 8]
    assert (camera.image_size.tolist(), camera.world_to_camera) == ([1000, 1000], None)


def test_of_several_cameras_the_user_picks_one(tmp_path):
    second = ANIPOSE.replace("cam_0", "cam_1").replace("left", "right").replace("900.0", "905.0")
    with pytest.raises(InputError, match="'cam_0', 'cam_1'; pick one with --camera-name"):
        load(tmp_path, ANIPOSE + second)
    for name, focal_px in (("cam_0", 900), ("cam_1", 905), ("right", 905)):
        assert read_calibration(tmp_path / "camera", name).matrix[0, 0] == focal_px
    with pytest.raises(InputError, match="pick one"):
        read_calibration(tmp_path / "camera", "cam_2")


def test_opencvs_json_may_hold_comments(tmp_path):
    assert load(tmp_path, json.dumps(OPENCV_JSON).replace("{", "{\n    // flags: +fix_k4\n", 1)) == CAMERA


def test_an_npz_of_opencvs_results(tmp_path):
    np.savez(tmp_path / "c.npz", mtx=MATRIX, dist=[WIDE], rvecs=np.zeros((40, 3, 1)), image_size=[1920, 1080])
    assert Camera.load(tmp_path / "c.npz") == CAMERA


def test_a_place_in_the_world_from_solvepnp(tmp_path):
    camera = load(tmp_path, PLAIN_JSON | {"rvec": [[np.pi / 2], [0], [0]], "tvec": [0, 1.5, 4]})
    np.testing.assert_allclose(camera.world_to_camera, [[1, 0, 0, 0], [0, 0, -1, 1.5], [0, 1, 0, 4]], atol=1e-12)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no named values"),
        ("width: 3", "no camera_matrix"),
        ("a: 1\nb: [1, 2", "line 2"),
        ("[" * 2000, "cannot be parsed"),
        ("<?xml version='1.0'?><opencv_storage>", "cannot be parsed"),
        (ANIPOSE.replace("]]", "]"), "cannot be parsed"),
        (ANIPOSE + "fisheye = true", "fisheye"),
        (KALIBR.replace("pinhole", "omni"), "omni"),
        (REALSENSE | {"model": "kannala_brandt4"}, "kannalabrandt4"),
        ((DATA / "cases" / "decimal_comma_lens.yaml").read_text(), "8 numbers for 1 x 5"),
        (ROS_TOPIC.replace("-0.28, 0.08, 0.002, -0.001, -0.009", "-0,28, 0,08, 0, 0, -0,009"), "not a comma"),
        ("PK\x03\x04", "npz"),
        ("#" * 2**21, "too large"),
        (ROS_YAML.replace("plumb_bob", "equidistant"), "equidistant"),
        (OPENCV_YAML.replace("fisheye_model: 0", "fisheye_model: 1"), "fisheye"),
        ({"K": MATRIX, "D": [-0.04, 0.01, -0.02, 0.003]}, "fisheye"),
        ({"K": MATRIX, "k1": -0.3}, "'k1'"),
        (ROS_YAML.replace("900, 0, 1010, ", "900, 1010, "), "has 8 numbers"),
        (ROS_YAML.replace("910", "fy"), "not a number"),
        (ROS_YAML.replace("910", "nan"), "finite"),
        (ROS_TOPIC.replace("900.0", "0").replace("910.0", "0"), "positive"),
        ({"K": np.transpose(MATRIX).tolist()}, "transpose"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause) as error:
        load(tmp_path, content)
    assert str(error.value).startswith(str(tmp_path)) and "\n" not in str(error.value)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Camera.load(tmp_path / "absent.yaml")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"focal_px": 26}, "millimetres"),
        ({"focal_px": (900, 9000)}, "alike"),
        ({"focal_px": None}, "needs the focal length"),
        ({"image_size": (1920, 1080, 3)}, "shape"),
        ({"centre_px": (0.5, 0.5)}, "corner"),
        ({"image_size": (320, 240)}, "outside the image"),
        ({"distortion": [0.1, 0.2, 0.3]}, "3 coefficients"),
        ({"distortion": [-9, 0, 0, 0]}, "no lens"),
        ({"distortion": [0] * 8 + [0.1] * 4}, "thin prism"),
        ({"world_to_camera": np.ones((3, 4))}, "rotation"),
        ({"focal_px": np.full((3, 2), 900), "centre_px": np.full((4, 2), 500)}, "rows"),
    ],
)
def test_an_impossible_camera(change, cause):
    with pytest.raises(InputError, match=cause):
        replace(CAMERA, **change)


def test_projection_by_hand():
    # At (0.5, 0.25), r2 is 0.3125, and the radial factor (1 + 0.32 r2) / (1 + 0.8 r2) is 0.88.
    camera = Camera((1000, 800), (1000, 500), (400, 300), [0.32, 0, 0.01, 0.02, 0, 0.8, 0, 0])
    x = 0.5 * 0.88 + 2 * 0.01 * 0.125 + 0.02 * (0.3125 + 0.5)
    y = 0.25 * 0.88 + 0.01 * (0.3125 + 0.125) + 2 * 0.02 * 0.125
    np.testing.assert_allclose(camera.project([[[1, 0.5, 2]]]), [[[400 + 1000 * x, 300 + 500 * y]]])
    with pytest.raises(InputError, match="rational"):
        camera.vector()


def test_the_lift_graphs_nine_numbers():
    np.testing.assert_allclose(CAMERA.vector(), [900, 910, 1010, 500, *WIDE])
    np.testing.assert_allclose(Camera((600, 400)).vector(), [300 * 3**0.5] * 2 + [300, 200] + [0] * 5)


def rays_of(camera, pixels):
    lens = Lens.of_rows(camera.lens_numbers())
    x, y = (pixels[..., 0] - lens.cx) / lens.fx, (pixels[..., 1] - lens.cy) / lens.fy
    x, y, solved = undistort(x, y, lens, ArrayOperations(np, x))
    return np.dstack([x, y, np.ones_like(x)]), solved


@pytest.mark.parametrize(
    ("distortion", "reach"),
    [
        (WIDE, 1.7),
        ([-0.42, 0.22, 0.001, 0.001, -0.05], 1.3),
        ([-0.35, 0.1, 0, 0], 2.0),
        ([0.3, 0.2, 0.01, -0.01], 1.1),
        ([0.49, -2.6, 0.0005, -0.0003, 1.5, 0.37, -2.43, 1.43], 1.2),
        ([2.2, 0.5, 0, 0, 0.01, 2.55, 1.15, 0.08], 3.0),
    ],
)
@given(seed=st.integers(0, 2**16))
def test_undistortion_reaches_the_edge_of_wide_lenses(distortion, reach, seed):
    rng, camera = np.random.default_rng(seed), replace(CAMERA, distortion=distortion)
    angle, radius = rng.uniform(0, 2 * np.pi, (1, 50)), rng.uniform(0, reach, (1, 50))
    true = np.dstack([radius * np.cos(angle), radius * np.sin(angle), np.ones_like(angle)])
    rays, solved = rays_of(camera, camera.project(true))
    assert solved.all()
    np.testing.assert_allclose(rays, true, atol=1e-5)


def test_a_pixel_that_no_ray_reaches_is_not_solved():
    camera = Camera((2000, 2000), 1000, distortion=[-0.3, 0, 0, 0])  # it turns back 703 px from the centre
    pixels = np.dstack([np.arange(1005, 3000, 10), np.full(200, 1000)])
    _, solved = rays_of(camera, pixels)
    assert solved[pixels[..., 0] < 1690].all() and not solved[pixels[..., 0] > 1704].any()


def test_rows_survive_slicing_joining_saving_and_pickling():
    joined = Camera.join([CAMERA, Camera((640, 480), 500)], counts=[2, 1])
    np.testing.assert_allclose(joined.vector()[1:], [CAMERA.vector(), [500, 500, 320, 240, 0, 0, 0, 0, 0]])
    assert joined[np.array([True, False, False])] == CAMERA.for_people(1)
    assert Camera.from_arrays(joined.arrays(), 3) == pickle.loads(pickle.dumps(joined)) == joined
    assert Camera.join([CAMERA, Camera((640, 480))]) == Camera([(1920, 1080), (640, 480)])
    plain = Camera.of((640, 480), [500, 600])
    assert Camera.from_arrays(plain.arrays(), 2) == plain.for_people(2)
    np.testing.assert_allclose(plain.vector()[:, :2], [[500, 500], [600, 600]])
