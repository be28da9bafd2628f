"""A model repository for NVIDIA Triton Inference Server."""

import re
import shutil
from pathlib import Path
from uuid import uuid4

from graformer_deploy.bundle.directory import Bundle, graph_name
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME
from graformer_deploy.errors import InputError
from graformer_deploy.runtime.runner import required_artifacts

# The server's backend, and the name it looks for.
_PLATFORMS = {"onnxruntime": ("onnxruntime_onnx", "model.onnx"), "tensorrt": ("tensorrt_plan", "model.plan")}

_CONFIG = """\
name: "{name}"
platform: "{platform}"
max_batch_size: {max_batch}
input [{{ name: "{input}" data_type: TYPE_FP32 dims: [{joints}, 2] }}]
output [{{ name: "{output}" data_type: TYPE_FP32 dims: [{joints}, 3] }}]
dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}
"""


def export_repository(
    bundle: Bundle, out: Path, name: str = "graformer", backend: str = "onnxruntime", delay_us: int = 100
) -> Path:
    """Add the model to the repository at `out`, and return its directory. Other models there are left alone."""
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(f"the model's name is {name!r}; expected letters, digits, '_', '.' and '-'")
    if backend not in _PLATFORMS or delay_us < 0:
        raise InputError(
            f"got {backend} and {delay_us} µs; expected {' or '.join(_PLATFORMS)} and a delay of 0 or more"
        )
    if (model := out / name).exists():
        raise InputError(f"{model} exists and is left alone; remove it, or choose another --name or --out")
    manifest, (platform, file) = bundle.manifest, _PLATFORMS[backend]
    config = _CONFIG.format(
        name=name,
        platform=platform,
        max_batch=manifest.max_batch,
        input=INPUT_NAME,
        output=OUTPUT_NAME,
        joints=manifest.skeleton.joints,
        delay_us=delay_us,
    )
    content = bundle.files[_engine(bundle) if backend == "tensorrt" else graph_name("fp32")]
    draft = out / f".{name}.{uuid4().hex[:8]}"
    try:
        (draft / "1").mkdir(parents=True)
        (draft / "1" / file).write_bytes(content)
        (draft / "config.pbtxt").write_text(config)
        draft.rename(model)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return model


def _engine(bundle: Bundle) -> str:
    artifact = required_artifacts(bundle, "tensorrt")[0]
    if not artifact.built_for.startswith("TensorRT "):
        raise InputError(
            "the bundle has no standard TensorRT engine, and the server cannot load TensorRT-RTX's; "
            "compile with the server's GPU and TensorRT version, or use --backend onnxruntime"
        )
    return artifact.file
