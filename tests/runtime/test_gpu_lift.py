"""`Lifter.lift` on GPU arrays gives the host's poses, with no trip through the host."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from emulator.device import CudaGraph, DlpackArray, GpuArray, download, new_stream
from emulator.real_gpu import needs_torch_cuda
from helpers import SMALL, drift_mm
from lift_vectors import CAMERAS, vectors
from msgspec import structs

from examples import gpu_detector
from graformer_deploy import Camera, CheckError, InputError, Lifter, UnavailableError
from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.runtime.cuda.driver import Gpu
from graformer_deploy.runtime.fused import FusedLauncher
from graformer_deploy.runtime.runner import worth_running

WIDE = CAMERAS["wide"]


@pytest.fixture(scope="module")
def host(fused_bundle):
    """The FP32 network on the CPU."""
    return Lifter.load(fused_bundle, "onnxruntime")


@pytest.fixture(scope="module")
def fused_hand_bundle(compiled):
    return compiled("hand-fused", "hand", "--target", "fused")


@pytest.fixture
def fast(gpu, load_on_gpu, fused_bundle):
    return load_on_gpu(fused_bundle)


def odd_people(model="body", camera="wide"):
    """(B, K, 3) points with missing joints, low scores and unusable people among them; and which are left hands."""
    held = vectors(model)
    rows = np.char.startswith(held.names, camera)
    return np.dstack([held.batch.pixels, held.batch.scores])[rows], held.batch.left[rows]


def lift(lifter, points, layout="coco17", **options):
    return lifter.lift(points[..., :2], layout, scores=points[..., 2], **options)


def assert_as_on_host(poses, expected):
    valid = ~np.isnan(expected).any(axis=(1, 2))
    assert 0 < valid.sum() < len(valid)
    assert np.isnan(poses[~valid]).all()
    assert drift_mm(poses[valid], expected[valid]) <= 0.5
    assert np.abs(poses[valid] - expected[valid]).max() < 0.01


@pytest.mark.parametrize("gpu", ["t4", "orin"], indirect=True)
def test_odd_people_through_each_lens(fast, host):
    for name, camera in CAMERAS.items():
        points, _ = odd_people(camera=name)
        assert_as_on_host(lift(fast, GpuArray(points), camera=camera).numpy(), lift(host, points, camera=camera))


def test_the_other_options(fast, host):
    points, _ = odd_people(camera="ideal")
    pixels, scores = points[..., :2], points[..., 2]
    for options in ({"image_size": (1920, 1080), "focal_px": 1400}, {"min_score": 0.1}, {"max_misfit": np.inf}):
        arrays = DlpackArray(GpuArray(pixels, new_stream())), DlpackArray(GpuArray(scores, new_stream()))
        poses = fast.lift(arrays[0], "coco17", scores=arrays[1], **options)
        assert_as_on_host(poses.numpy(), host.lift(pixels, "coco17", scores=scores, **options))
    assert_as_on_host(fast.lift(GpuArray(pixels)[::2], "coco17").numpy(), host.lift(pixels[::2], "coco17"))
    assert_as_on_host(fast.lift(GpuArray(points), "coco17").numpy(), host.lift(pixels, "coco17", scores=scores))
    assert np.isnan(fast.lift(GpuArray(points[:1] * np.float32([1, 1, 100])), "coco17").numpy()).all()
    whole_body = np.pad(pixels, ((0, 0), (0, 116), (0, 0)))
    assert_as_on_host(fast.lift(GpuArray(whole_body)).numpy(), host.lift(whole_body))
    assert fast.lift(GpuArray(pixels[:0]), "coco17").shape == (0, 16, 3)


def test_a_camera_for_each_person(gpu, load_on_gpu, fused_bundle, host, monkeypatch):
    monkeypatch.setattr(FusedLauncher, "max_batch", 16)
    fast = load_on_gpu(fused_bundle)
    groups = [odd_people(camera=name)[0] for name in ("ideal", "wide")]
    points, camera = np.concatenate(groups), Camera.join([CAMERAS["ideal"], WIDE], [len(group) for group in groups])
    expected = lift(host, points, camera=camera)
    for given in (camera, GpuArray(camera.vector())):
        assert_as_on_host(lift(fast, GpuArray(points), camera=given).numpy(), expected)


def test_left_and_right_hands(gpu, load_on_gpu, fused_hand_bundle, monkeypatch):
    monkeypatch.setattr(FusedLauncher, "max_batch", 70)
    fast, host = load_on_gpu(fused_hand_bundle), Lifter.load(fused_hand_bundle, "onnxruntime")
    points, left = odd_people("hand")
    rows = np.random.default_rng(0).integers(len(points), size=77)  # more than one launch has sides for
    points, left = points[rows], left[rows]
    sides = np.where(left, "left", "right")
    expected = lift(host, points, "hand21", camera=WIDE, side=sides)
    for side in (sides, DlpackArray(GpuArray(left))):
        assert_as_on_host(lift(fast, GpuArray(points), "hand21", camera=WIDE, side=side).numpy(), expected)
    assert_as_on_host(lift(fast, GpuArray(points[left]), "hand21", camera=WIDE, side="left").numpy(), expected[left])
    with pytest.raises(InputError, match="needs the side"):
        lift(fast, GpuArray(points), "hand21")


def test_it_is_captured_in_a_graph_on_the_callers_stream(fast, host, gpu_backend):
    """Nothing can wait for the host inside a capture. The graph then lifts whatever its input holds."""
    points, _ = odd_people()
    stream, graph = new_stream(), CudaGraph()
    source, out = GpuArray(np.zeros_like(points)), GpuArray(np.zeros((len(points), 16, 3), "f4"))
    with graph.capturing(stream):
        assert lift(fast, source, camera=WIDE, out=out, stream=stream) is out
        with pytest.raises(InputError, match="pass out="):
            lift(fast, source, camera=WIDE, stream=stream)
    if gpu_backend != "tensorrt":
        assert graph.nodes == {"fused": 1, "replayed": 3}[gpu_backend]
    for frame in (points, points[::-1]):
        source.fill(frame, stream)
        graph.replay(stream)
        assert_as_on_host(download(out, stream), lift(host, frame, camera=WIDE))


def test_with_out_nothing_is_allocated_or_uploaded(fast, host, monkeypatch):
    points, _ = odd_people()
    source, out = GpuArray(points), GpuArray(np.zeros((len(points), 16, 3), "f4"))
    for method in ("allocate", "copy_in"):
        monkeypatch.delattr(Gpu, method)
    lift(fast, source, camera=WIDE, out=out)
    assert_as_on_host(download(out), lift(host, points, camera=WIDE))


def with_gpu_arguments(path, change):
    held = read_bundle(path)
    entry = held.manifest.entry_points["gpu_kernel"]
    entry_points = held.manifest.entry_points | {
        "gpu_kernel": structs.replace(entry, arguments=change(entry.arguments))
    }
    held = replace(held, manifest=structs.replace(held.manifest, entry_points=entry_points))
    return Lifter(held, worth_running(held, "fused")[0])


def test_a_kernel_whose_arguments_are_not_as_listed_is_refused(gpu, fused_bundle):
    swapped = {"min_score": "max_misfit", "max_misfit": "min_score"}
    with pytest.raises(CheckError, match="lift on GPU arrays drifts"):
        with_gpu_arguments(fused_bundle, lambda listed: [(swapped.get(name, name), kind) for name, kind in listed])
    with pytest.raises(UnavailableError, match="upgrade gfdeploy"):
        with_gpu_arguments(fused_bundle, lambda listed: [*listed, ("roll_deg", "f32")])


def test_an_official_models_hidden_joints_are_filled_in_as_on_the_host(gpu, load_on_gpu, compiled):
    official = compiled("small-official-fused", SMALL, "--target", "fused", "--max-drift-mm", "5")
    points, options = odd_people()[0], {"camera": WIDE, "max_misfit": np.inf}
    points[0, 13:] = np.nan  # knees and ankles
    poses = load_on_gpu(official).lift(GpuArray(points), "coco17", **options).numpy()
    expected = Lifter.load(official, "onnxruntime").lift(points, "coco17", **options)
    assert np.isfinite(expected[0]).all()
    np.testing.assert_allclose(poses, expected, atol=0.02)


def test_unusable_arguments(fast, host):
    points, _ = odd_people()
    array = GpuArray(points)
    pixels = array[..., :2]
    for arguments, cause in (
        ({"pixels": array, "scores": array[..., 2]}, "third column of scores"),
        ({"pixels": pixels[0]}, "pixels has shape"),
        ({"pixels": pixels[:, :16]}, r"expected \(people, 17, 2\)"),
        ({"pixels": array[..., ::2]}, "y must follow its x"),
        ({"pixels": pixels[::-1]}, "backwards"),
        ({"pixels": GpuArray(np.zeros((2, 17, 2), "f2"))}, "must be float32"),
        ({"pixels": pixels, "scores": points[..., 2]}, "scores must be on the GPU"),
        ({"pixels": pixels, "scores": array[:3, :, 2]}, "scores has shape"),
        ({"pixels": pixels, "camera": GpuArray(WIDE.vector())}, "camera has shape"),
        ({"pixels": pixels, "camera": replace(WIDE, image_size=[(1920, 1080)] * 3)}, "3 people"),
        ({"pixels": pixels, "max_misfit": 0}, "max_misfit"),
    ):
        with pytest.raises(InputError, match=cause):
            fast.lift(layout="coco17", **arguments)
    with pytest.raises(InputError, match="needs the fused or tensorrt backend"):
        host.lift(pixels, "coco17")


def heatmaps_of_two(cell_px=8):
    """Heatmaps of a person and of nobody, and the points at their peaks."""
    cells = (odd_people(camera="ideal")[0][0, :, :2] // cell_px).astype(int)
    heatmaps, points = torch.zeros(2, 17, 1080 // cell_px, 1920 // cell_px), np.zeros((2, 17, 3), "f4")
    heatmaps[0, range(17), cells[:, 1], cells[:, 0]] = 0.75
    points[0, :, :2], points[0, :, 2], points[1, :, :2] = (cells + 0.5) * cell_px, 0.75, cell_px / 2
    return heatmaps, points


def test_the_examples_steps(fast, host):
    """Its torch code runs on the CPU here. Only the next test runs all of it."""
    heatmaps, points = heatmaps_of_two()
    found = gpu_detector.peaks(heatmaps, 1920).numpy()
    np.testing.assert_array_equal(found, points)
    poses = gpu_detector.lift(fast, GpuArray(found), CAMERAS["ideal"])
    assert_as_on_host(poses.numpy(), lift(host, points, camera=CAMERAS["ideal"]))


@needs_torch_cuda
def test_the_example_in_torchs_graph(fast, host):
    heatmaps, points = heatmaps_of_two()
    heatmaps, images = heatmaps.cuda(), torch.zeros(2, 3, 1080, 1920, device="cuda")
    graph, poses = gpu_detector.capture(lambda images: heatmaps * images.max(), fast, images, CAMERAS["ideal"])
    images.fill_(1)
    graph.replay()
    assert_as_on_host(poses.cpu().numpy(), lift(host, points, camera=CAMERAS["ideal"]))


class MockCudaTensor(torch.Tensor):
    """A CPU tensor that gives the address of a copy on the GPU, so that any build of torch can stand for a CUDA one."""

    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def of(cls, values, stream=None, index=...):
        tensor = torch.tensor(values)[index].as_subclass(cls)
        tensor.array = GpuArray(values, stream)[index]
        return tensor

    def data_ptr(self):
        return self.array.pointer

    def get_device(self):
        return 0

    def new_empty(self, shape):
        return self.of(np.zeros(shape, "f4"))


def test_tensors_follow_torchs_current_stream(fast, host, monkeypatch):
    points, _ = odd_people()
    expected, current, other, graph = lift(host, points, camera=WIDE), new_stream(), new_stream(), CudaGraph()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=int(current)))

    def tensors():
        """They are still being written."""
        return {
            "pixels": MockCudaTensor.of(points, current, np.s_[..., :2]),
            "scores": MockCudaTensor.of(points, current, np.s_[..., 2]),
        }

    options = {"layout": "coco17", "camera": WIDE}
    assert_as_on_host(download(fast.lift(**tensors(), **options).array), expected)
    given = tensors()
    assert_as_on_host(download(fast.lift(**given, **options, stream=other).array, other), expected)
    with graph.capturing(current):
        poses = fast.lift(**given, **options)
    graph.replay(current)
    assert_as_on_host(download(poses.array, current), expected)
