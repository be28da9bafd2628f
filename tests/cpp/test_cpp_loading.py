"""Bundles and calibration files as C++ and C load them, under the sanitizers: sound ones, bad ones and mutated ones."""

import hashlib
import json
import random
import shutil

import numpy as np
import pytest
import yaml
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
from cpp_programs import Driver, slim_copy
from helpers import DATA

from graformer_deploy import Camera, InputError
from graformer_deploy.bundle.directory import PROBE_OUTPUTS, npy_bytes, read_bundle

pytestmark = pytest.mark.xdist_group("cpp")


# Bundles


@pytest.fixture(scope="module")
def small_bundle(tiny_bundle, tmp_path_factory):
    return slim_copy(tiny_bundle, tmp_path_factory.mktemp("cpp") / "bundle", "fused-cpu")


@pytest.fixture
def load_changed(c_driver, small_bundle, tmp_path):
    """Loads a copy of the bundle for each change to its manifest, sealed anew. Gives each status and error."""

    def load(changes):
        for number, change in enumerate(changes):
            manifest = json.loads((small_bundle / "manifest.json").read_text())
            change(manifest)
            text = json.dumps(manifest).encode()
            copy = shutil.copytree(small_bundle, tmp_path / str(number))
            (copy / "manifest.json").write_bytes(text)
            (copy / "manifest.sha256").write_text(f"{hashlib.sha256(text).hexdigest()}  manifest.json\n")
        return c_driver.load_many(f"{tmp_path}/", len(changes), bundles=True)

    return load


def put(*path, value):
    def change(tree):
        for key in path[:-1]:
            tree = tree[key]
        tree[path[-1]] = value

    return change


def in_each_code(field, value):
    def change(manifest):
        for artifact in manifest["artifacts"]:
            artifact["code"][field] = value

    return change


def swap_sections(first, second):
    def change(manifest):
        sections = manifest["entry_points"]["prepare"]["workspace"]
        one, other = ([name for name, *_ in sections].index(name) for name in (first, second))
        sections[one], sections[other] = sections[other], sections[one]

    return change


def test_a_changed_manifest_is_refused_with_the_cause(load_changed):
    prepare, smooth = ("entry_points", "prepare"), ("entry_points", "smooth")
    cases = [
        (swap_sections("extent", "roots"), "for a probe's extent"),
        (swap_sections("valid", "overflowed"), "for a probe's valid"),
        (put(*prepare, "workspace", 0, 2, value=1), "for a probe's extent"),
        (put(*smooth, "workspace", value=[["state", "f32", 1]]), "writes past the workspace"),
        (put(*prepare, "workspace", 0, 2, value=2**29), "has a workspace of"),
        (put(*prepare, "version", value=2), "prepare has version 2; upgrade this library"),
        (put(*smooth, "arguments", 0, 0, value="people"), "smooth takes people as i64; upgrade this library"),
        (put(*smooth, "arguments", value=[]), "smooth takes no count"),
        (put("entry_points", "network", "passed", value="record"), "network is called as 'record'"),
        (put("entry_points", value={}), "does not describe prepare"),
        (put("lift_probes", "rows", value=0), "describes nothing in"),
        (put("lift_probes", "rows", value=2**30), "is too short"),
        (put("lift_probes", "layout", value="none"), "a layout that it lacks"),
        (put("bones", value=[(1, 99)] * 15), "bones"),
        (put("max_batch", value=-1), "expected a count, got -1"),
        (put("probes", value=1e300), "expected a count"),
        (put("normalisation", "fov_deg", value=0), "field of view"),
        (put("layouts", "short", value=[[1.0]]), "cannot be read"),
        (put("layouts", "coco17", 0, 0, value=1e300), "has a weight of"),
        (in_each_code("code_bytes", 2**30), "does not hold the code"),
        (in_each_code("entries", {}), "does not hold the code"),
        (put("files", "probe_inputs.npy", value=""), "probe_inputs.npy does not match its SHA-256"),
        (put("files", "../secret", value=""), "outside the bundle"),
        (put("files", "k" * 5000, value=""), "a file cannot be read (File name too long)"),
        (put("format_version", value=99), "format version 99"),
    ]
    for line, (_, cause) in zip(load_changed([change for change, _ in cases]), cases, strict=True):
        assert cause in line


def test_an_error_stays_one_short_line_whatever_it_quotes(load_changed):
    def skip_with_a_long_reason(manifest):
        manifest |= {"artifacts": [], "skipped": {"fused-cpu": "é\n" * 5000 + "the remedy"}}

    (line,) = load_changed([skip_with_a_long_reason])
    assert line.startswith("2 fused-cpu: the bundle holds nothing for fused-cpu: é?é?")
    assert line.endswith("é?the remedy") and len(line) < 1000


def test_damaged_files(driver, small_bundle, tmp_path):
    wrong_probes = npy_bytes(read_bundle(small_bundle).probes[1] + 0.1)
    bundle = slim_copy(small_bundle, tmp_path / "bundle", "fused-cpu", more_files={PROBE_OUTPUTS: wrong_probes})

    def error():
        return driver.error_of("run", bundle=bundle, backend="fused-cpu")

    assert "on the probe poses, over its limit" in error()
    manifest = bundle / "manifest.json"
    manifest.write_text(manifest.read_text() + " ")
    assert "manifest.json does not match" in error()
    for text in ("{", "[" * 100_000):
        manifest.write_text(text)
        assert "cannot be read" in error()
    manifest.unlink()
    assert "not a bundle" in error()


def places_in(tree, path=()):
    """The path of each value, but only of the first few in a list."""
    yield path
    items = tree.items() if isinstance(tree, dict) else enumerate(tree[:3]) if isinstance(tree, list) else ()
    for key, value in items:
        yield from places_in(value, (*path, key))


def test_a_mutated_manifest_loads_or_gives_one_line(load_changed, small_bundle):
    """Where the code starts, and how much scratch it needs, are as trusted as the code itself."""
    rng, trusted = random.Random(0), {"entries", "code_bytes", "scratch_bytes"}
    manifest = json.loads((small_bundle / "manifest.json").read_text())
    places = [path for path in places_in(manifest) if path and trusted.isdisjoint(path)]
    values = [None, True, -1, 0, 1, 2**31, 2**64, 0.5, 1e300, "", "a\nb", "é" * 999, [], [[]], {}, {"": None}]
    lines = load_changed([put(*rng.choice(places), value=rng.choice(values)) for _ in range(30)])
    assert all(line[0] in "012" and len(line) < 600 for line in lines)


# Calibration files


def save(path, content):
    text = content if isinstance(content, str | bytes) else json.dumps(content, indent="\t")
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return path


CALIBRATIONS = {
    "opencv": OPENCV_YAML,
    "windows": "\ufeff" + OPENCV_YAML.replace("\n", "\r\n"),
    "ros": ROS_YAML,
    "topic": ROS_TOPIC * 2,
    "json": OPENCV_JSON,
    "plain json": PLAIN_JSON,
    "commented json": json.dumps(PLAIN_JSON, indent=1).replace("{", "{\n // flags: +fix_k4, 'a'", 1),
    "block lists": yaml.safe_dump(PLAIN_JSON),
    "alias": f"spare: &lens {WIDE}\n" + yaml.safe_dump({"K": MATRIX, "size": [1920, 1080]}) + "D: *lens",
    "notes": "# it's: a note\nnote: |\n  lens: wide\nname: 'Ann''s: #1' # too\nurl: http://a\nempty:\n" + ROS_YAML,
    "realsense": REALSENSE,
    "open3d": {"class_name": "PinholeCameraParameters", "intrinsic": OPEN3D, "dist": WIDE},
    "kalibr": KALIBR.replace("-0.001]", "-0.001, -0.009]"),
}
WIDE_CAMERA = "1920 1080 900 910 1010 500 -0.28 0.08 0.002 -0.001 -0.009 0 0 0\n"


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_calibration_files(driver, tmp_path, name):
    assert driver("load_camera", file=save(tmp_path / "camera", CALIBRATIONS[name])).printed == WIDE_CAMERA


@pytest.mark.parametrize("name", ["kalibr.yaml", "open3d.json", "realsense.json"])
def test_one_camera_as_three_tools_save_it(driver, name):
    printed = driver("load_camera", file=DATA / "cases" / f"camera_{name}").printed
    assert printed == "1000 1000 1145 1145 500 500 0 0 0 0 0 0 0 0\n"


def test_of_several_cameras_the_user_picks_one(driver, tmp_path):
    path = save(tmp_path / "camera", KALIBR + CALIBRATIONS["kalibr"].replace("cam0", "cam1"))
    assert "its cameras are 'cam0', 'cam1'; pick one" in driver.error_of("load_camera", file=path)
    assert driver("load_camera", file=path, name="cam1").printed == WIDE_CAMERA


def test_without_yaml_cpp_json_is_read_and_yaml_is_named(default_build, tmp_path):
    assert "no yaml-cpp was found" in (default_build / "configured.txt").read_text()
    save(tmp_path / "0", OPENCV_JSON)
    save(tmp_path / "1", OPENCV_YAML)
    loaded, refused = Driver(default_build / "c_driver").load_many(f"{tmp_path}/", 2)
    assert loaded == "0" and "built without yaml-cpp" in refused


def load_calibrations(c_driver, tmp_path, contents):
    """Each one's status and error."""
    for number, content in enumerate(contents):
        save(tmp_path / str(number), content)
    return c_driver.load_many(f"{tmp_path}/", len(contents))


def test_a_bad_calibration_gets_pythons_very_error(c_driver, tmp_path):
    contents = [
        "#" * 2**21,
        ROS_YAML.replace("plumb_bob", "equidistant"),
        OPENCV_YAML.replace("fisheye_model: 0", "fisheye_model: 1"),
        KALIBR.replace("pinhole", "omni"),
        REALSENSE | {"model": "kannala_brandt4"},
        (DATA / "cases" / "decimal_comma_lens.yaml").read_text(),
        ROS_TOPIC.replace("-0.28, 0.08, 0.002, -0.001, -0.009", "-0,28, 0,08, 0, 0, -0,009"),
        {"K": MATRIX, "D": [-0.04, 0.01, -0.02, 0.003]},
        {"K": MATRIX, "k1": -0.3},
        {"K": MATRIX, "D": WIDE[:3]},
        {"K": MATRIX, "D": [-9.5, 0, 0, 0, 0]},
        {"K": MATRIX, "D": [0] * 8 + [0.1] * 4},
        {"K": MATRIX, "size": [320, 240]},
        {"K": MATRIX, "size": [0, 0]},
        {"K": np.transpose(MATRIX).tolist()},
        {"K": 3},
        ROS_YAML.replace("900, 0, 1010, ", "900, 1010, "),
        ROS_YAML.replace("900, 0,", "900, 50,"),
        ROS_YAML.replace("910", "9100"),
        ROS_YAML.replace("910", "910px"),
        ROS_TOPIC.replace("900.0", "0").replace("910.0", "0"),
    ]
    for number, line in enumerate(load_calibrations(c_driver, tmp_path, contents)):
        with pytest.raises(InputError) as refusal:
            Camera.load(tmp_path / str(number))
        assert line == f"1 {refusal.value}"


def test_what_only_the_parsers_refuse(c_driver, tmp_path):
    doubling = "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 50}]\n" for n in range(9))
    cases = [
        ("", "no named values"),
        ("width: 3", "no camera_matrix"),
        ("a: 1\nb: [1, 2\nc", "cannot be parsed (line "),
        ('a: "\\', "cannot be parsed"),
        (b'a: "\\\xff"', "unknown escape character: ?"),
        ('{"K": [1, 2', "cannot be parsed (parse error at line 1"),
        ("[" * 3000, "too deeply nested"),
        ('{"K": ' + "[" * 100_000 + "]" * 100_000 + "}", "not a number"),
        ("a0: &a0 [1]\n" + doubling, "aliases repeat too much"),
        ("&loop {K: *loop}", "must be a list"),
        (OPENCV_XML, "it is XML, which only Python reads"),
        (ANIPOSE, "it is TOML, which only Python reads"),
        ("PK\x03\x04", "it is an npz, which only Python reads"),
    ]
    lines = load_calibrations(c_driver, tmp_path, [content for content, _ in cases])
    for number, (line, (_, cause)) in enumerate(zip(lines, cases, strict=True)):
        assert line.startswith(f"1 {tmp_path / str(number)}: ") and cause in line


def test_a_missing_calibration(driver, tmp_path):
    assert "No such file" in driver.error_of("load_camera", file=tmp_path / "absent.yaml")


def test_a_mutated_calibration_loads_or_gives_one_line(c_driver, tmp_path):
    rng, contents = random.Random(0), []
    for _ in range(200):
        content = bytearray(save(tmp_path / "sound", rng.choice(list(CALIBRATIONS.values()))).read_bytes())
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(content))
            content[start : start + rng.randint(0, 4)] = bytes(rng.choices(b"0.-e9[]{}:,&*!?'\"\\\n \0\xff", k=2))
        contents.append(bytes(content))
    assert all(line[0] in "01" and len(line) < 600 for line in load_calibrations(c_driver, tmp_path, contents))
