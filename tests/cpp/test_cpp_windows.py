"""The C++ library built for Windows with MinGW, under Wine, against Python on Linux."""

import shutil
from pathlib import Path

import pytest
from cpp_programs import (
    Driver,
    assert_poses,
    assert_tracked,
    build,
    cross_options,
    execute,
    need_tools,
    video_arguments,
    walking_crowd,
)
from emulator.build import cuda_include_dir
from helpers import DATA, ROOT
from lift_vectors import CAMERAS

from graformer_deploy import Pipeline
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs

pytestmark = pytest.mark.wine
MINGW = "x86_64-w64-mingw32-"
WINE = ("env", f"WINEPREFIX={ROOT / '.venv/windows/wine'}", "WINEDEBUG=-all", "wine")


@pytest.fixture(scope="module")
def windows(workspace):
    """The driver of each name."""
    need_tools(f"{MINGW}g++", "wine")
    json_prefix = workspace / "nlohmann"  # apart from Linux's headers, which MinGW must not see
    for folder in ("include/nlohmann", "share/cmake/nlohmann_json"):
        shutil.copytree(Path("/usr", folder), json_prefix / folder, dirs_exist_ok=True)
    options = [f"-DCMAKE_PREFIX_PATH={json_prefix}", f"-DCUDA_INCLUDE_DIR={cuda_include_dir()}", "-DGRAFORMER_YAML=OFF"]
    options.append("-DCMAKE_UNITY_BUILD=OFF")  # as a user's is, which shows a missing #include
    built = build(workspace / "cpp-windows", [*cross_options("Windows", MINGW), *options], ["driver", "c_driver"])

    shutil.copy(built / "_deps/graformer-build/libgraformer.dll", built)
    for name in ("libstdc++-6.dll", "libgcc_s_seh-1.dll", "libwinpthread-1.dll"):
        shutil.copy(execute(f"{MINGW}g++", f"-print-file-name={name}").stdout.strip(), built)
    (ROOT / ".venv/windows").mkdir(parents=True, exist_ok=True)
    return lambda name: Driver(built / f"{name}.exe", WINE)


def test_the_cpu_kernel_gives_linuxs_values_on_several_threads(windows, cpu_bundle, python_lifter):
    inputs = synthetic_inputs(python_lifter.frontend, 131)
    result = windows("driver")("run", bundle=cpu_bundle, threads=3, inputs=inputs, twice=True)
    assert result.printed.splitlines()[0] == python_lifter.description.replace(" on cpu", "")
    assert_poses(result.poses, python_lifter.run(inputs), within_mm=0)
    assert_poses(result.other_poses, python_lifter.run(inputs), within_mm=0)


@pytest.mark.parametrize("name", ["driver", "c_driver"])
def test_the_pipeline_gives_linuxs_results(windows, cpu_bundle, python_lifter, name):
    video, camera = walking_crowd(python_lifter.frontend, "coco17", people=12, frames=40), CAMERAS["wide"]
    arguments = video_arguments(video) | {"layout": "coco17", "camera": camera.lens_numbers()}
    pipeline = Pipeline(python_lifter, "coco17", camera)
    assert_tracked(
        windows(name)("pipeline", bundle=cpu_bundle, **arguments), [pipeline.update(*each) for each in video]
    )


def test_errors_leave_the_library_as_exceptions_and_as_statuses(windows, cpu_bundle):
    assert windows("driver")("use_after_a_move", bundle=cpu_bundle).printed.count("was moved from") == 5
    assert "1 the output overlaps the input" in windows("c_driver")("misuse", bundle=cpu_bundle).printed


def test_the_gpu_backend_is_built_and_asks_for_the_driver(windows):
    error = windows("driver").error_of("run", bundle=DATA / "format3/bundle", backend="fused")
    assert "no NVIDIA driver was found (nvcuda.dll)" in error


def test_a_bundle_with_no_windows_entry_names_the_upgrade(windows):
    error = windows("driver").error_of("run", bundle=DATA / "format2/bundle", backend="fused-cpu")
    assert "no code for this system; upgrade it with `gfdeploy compile" in error


def test_paths_are_utf8(windows, cpu_bundle, tmp_path):
    shutil.copytree(cpu_bundle, tmp_path / "modèle 姿勢0")
    lines = windows("c_driver").load_many(f"{tmp_path}/modèle 姿勢", 2, bundles=True)
    assert lines[0] == "0" and lines[1].startswith(f"1 {tmp_path}/modèle 姿勢1 is not a bundle")
