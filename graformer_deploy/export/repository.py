"""A model repository for NVIDIA Triton Inference Server."""

import logging
import re
import shutil
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from graformer_deploy.bundle.directory import Bundle, write_bundle
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME, Artifact, Manifest
from graformer_deploy.bundle.withdrawn import UPGRADE, why_not_int8, why_withdrawn
from graformer_deploy.errors import InputError
from graformer_deploy.runtime.backends import BACKENDS
from graformer_deploy.runtime.runner import required_artifacts
from graformer_deploy.system.files import check_writable

BUNDLE_FOLDER = "bundle"
"""Where the Python backend's model finds its bundle, beside `model.py`."""
_CAMERA_NUMBERS = 9


class _ServerBackend(NamedTuple):
    file: str
    """The name that the server looks for."""
    settings: str


_SERVER_BACKENDS = {
    "onnxruntime": _ServerBackend(
        "model.onnx",
        """\
platform: "onnxruntime_onnx"
# TF32, which is on by default, would take the drift past FP32's budget.
optimization { execution_accelerators {
  gpu_execution_accelerator [{ name: "cuda" parameters { key: "use_tf32" value: "0" } }]
} }""",
    ),
    "tensorrt": _ServerBackend("model.plan", 'platform: "tensorrt_plan"'),
    "python": _ServerBackend(
        "model.py",
        """\
backend: "python"
# Requests arrive in the host's memory. Lifter still runs on a GPU where it finds one.
instance_group [{ kind: KIND_CPU }]
parameters { key: "backend" value { string_value: "auto" } }""",
    ),
}
_PYTHON_MODEL = b"from graformer_deploy.lifting.server import TritonPythonModel  # noqa: F401\n"


def export_repository(
    bundle: Bundle,
    out: Path,
    name: str = "graformer",
    backend: str = "onnxruntime",
    delay_us: int = 100,
    *,
    layout: str | None = None,
    bare: bool = False,
) -> Path:
    """Add a model to a repository, and return its directory. Other models there are left alone.

    Args:
        bundle: What to serve.
        out: The repository's directory.
        name: The model's name on the server.
        backend: The server's: `onnxruntime` or `tensorrt` for a graph, or `python` for `Lifter` and its kernels.
        delay_us: How long a request may wait for others to batch with.
        layout: The points that clients send. By default, those of the bundle's lift graph.
        bare: Serve the network alone, from normalised joints, in place of all of `lift`.
    """
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(f"the model's name is {name!r}; expected letters, digits, '_', '.' and '-'")
    if backend not in _SERVER_BACKENDS:
        raise InputError(f"the server's backend is {backend!r}; expected one of: {', '.join(_SERVER_BACKENDS)}")
    if not 0 <= delay_us < 2**63:
        raise InputError(f"the queue delay is {delay_us} µs; expected 0 or more")
    if bare and (backend == "python" or layout):
        raise InputError("--bare serves a graph that takes normalised joints; leave out --backend python and --layout")
    model = out / name
    if model.exists():
        raise InputError(f"{model} exists and is left alone; remove it, or choose another --name or --out")
    check_writable(out, directory=True)

    if backend == "python":
        content, interface = _PYTHON_MODEL, _lift_interface(bundle, _python_layout(bundle, layout), scalars=False)
    elif bare:
        content, interface = bundle.files[_bare_artifact(bundle, backend).file], _bare_interface(bundle)
    else:
        artifact = _lift_artifact(bundle, backend, layout)
        content, interface = bundle.files[artifact.file], _lift_interface(bundle, str(artifact.layout), scalars=True)
    config = [
        f'name: "{name}"',
        f"max_batch_size: {bundle.manifest.max_batch}",
        *interface,
        f"dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}",
        _SERVER_BACKENDS[backend].settings,
    ]

    draft = out / f".draft-{uuid4().hex[:8]}"
    try:
        (draft / "1").mkdir(parents=True)
        (draft / "1" / _SERVER_BACKENDS[backend].file).write_bytes(content)
        (draft / "config.pbtxt").write_text("\n".join(config) + "\n")
        if backend == "python":
            write_bundle(bundle, draft / "1" / BUNDLE_FOLDER)
        draft.rename(model)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return model


def _floats(direction: str, name: str, *dims: int) -> str:
    return f'{direction} [{{ name: "{name}" data_type: TYPE_FP32 dims: {list(dims)} }}]'


def _bare_interface(bundle: Bundle) -> list[str]:
    joints = bundle.manifest.skeleton.joints
    return [_floats("input", INPUT_NAME, joints, 2), _floats("output", OUTPUT_NAME, joints, 3)]


def _lift_interface(bundle: Bundle, layout: str, scalars: bool) -> list[str]:
    """To a client a flag is (batch, 1), as the server has no (batch,). With `scalars` it is reshaped for a graph."""
    skeleton, points = bundle.manifest.skeleton, bundle.frontend.layouts[layout].shape[1]
    flag = "data_type: TYPE_BOOL dims: [1]" + (" reshape { shape: [] }" if scalars else "")
    lines = [_floats("input", "points", points, 3), _floats("input", "camera", _CAMERA_NUMBERS)]
    if skeleton.is_hand:
        lines.append(f'input [{{ name: "left" {flag} }}]')
    lines += [_floats("output", OUTPUT_NAME, skeleton.joints, 3), f'output [{{ name: "valid" {flag} }}]']
    return [*lines, f'parameters {{ key: "layout" value {{ string_value: "{layout}" }} }}']


def _python_layout(bundle: Bundle, asked: str | None) -> str:
    layouts = bundle.manifest.layouts
    if asked is not None and asked not in layouts:
        raise InputError(f"the layout is {asked!r}; this model takes one of: {', '.join(layouts)}")
    compiled_for = [artifact.layout for artifact in bundle.manifest.lift_artifacts if artifact.layout]
    return asked or next(iter(compiled_for), bundle.frontend.default_layout)


def _bare_artifact(bundle: Bundle, backend: str) -> Artifact:
    artifact = _servable(required_artifacts(bundle, backend), backend)
    _explain_fallback(bundle.manifest, artifact)
    return artifact


def _lift_artifact(bundle: Bundle, backend: str, layout: str | None) -> Artifact:
    manifest, target = bundle.manifest, BACKENDS[backend].target
    held = [artifact for artifact in manifest.lift_artifacts if artifact.target == target and artifact.layout]
    if not held:
        skipped = manifest.skipped.get(f"{target} lift") or manifest.skipped.get(target)
        reason = skipped or UPGRADE.format(precision=manifest.precision)
        raise InputError(f"the bundle has no lift graph for {backend}: {reason}. --backend python needs none")
    sound = [artifact for artifact in held if not why_withdrawn(manifest, artifact)]
    if not sound:
        raise InputError(f"the bundle's lift engine cannot be served: {why_withdrawn(manifest, held[0])}")
    artifact = _servable(sound, backend)
    _explain_fallback(manifest, artifact)
    if layout not in (None, artifact.layout):
        raise InputError(
            f"the bundle's lift graph takes {artifact.layout}, not {layout}; "
            f"compile with --layout {layout}, or use --backend python"
        )
    return artifact


def _explain_fallback(manifest: Manifest, artifact: Artifact) -> None:
    if artifact.target == "tensorrt" and (reason := why_not_int8(manifest, artifact)):
        logging.getLogger(__name__).warning("Serving %s, since %s.", artifact.precision.upper(), reason)


def _servable(artifacts: list[Artifact], backend: str) -> Artifact:
    """ONNX Runtime gets the FP32 graph, which suits any device that the server puts it on."""
    if backend == "onnxruntime":
        return next(artifact for artifact in artifacts if artifact.precision == "fp32")
    if not artifacts[0].built_for.startswith("TensorRT "):
        raise InputError(
            "the bundle has no standard TensorRT engine, and the server cannot load TensorRT-RTX's; "
            "compile with the server's GPU and TensorRT version, or use --backend onnxruntime or python"
        )
    return artifacts[0]
