"""Bundles for models that are loaded by name or from a checkpoint: compiled once, into the user's cache."""

import logging
from importlib.util import find_spec
from pathlib import Path

from graformer_deploy import __version__
from graformer_deploy.bundle.directory import SEAL, Bundle, read_bundle, sha256, write_bundle
from graformer_deploy.errors import InputError, require
from graformer_deploy.runtime.cuda.driver import current_gpu, find_gpu
from graformer_deploy.system.builtin import BUILTIN_MODELS, model_path
from graformer_deploy.system.files import cache_dir

_log = logging.getLogger(__name__)


def bundle_for(model: str | Path, backend: str | None = None) -> Bundle:
    """The bundle at this path, or one made for this machine from a checkpoint or built-in model."""
    path = model_path(model)
    if path.is_dir():
        return read_bundle(path)
    if not path.is_file():
        raise InputError(
            f"there is no bundle or checkpoint {model}, nor a built-in model of that name ({', '.join(BUILTIN_MODELS)})"
        )
    gpu = current_gpu() if backend in ("fused", "tensorrt", "torch-tensorrt") else find_gpu()
    if backend is None:
        targets = ["fused"] if gpu and find_spec("triton") else []
    else:
        targets = [] if backend in ("onnxruntime", "tensorrt") else [backend]  # an engine is built on loading
    half = gpu is not None and backend != "onnxruntime"
    key = sha256(repr((__version__, targets, half and gpu and gpu.name)).encode() + path.read_bytes())
    place = cache_dir() / "bundles" / key[:24]
    try:
        return read_bundle(place)
    except InputError:
        pass
    require("torch", "without it only a compiled bundle loads, so make one with `gfdeploy compile` elsewhere")
    from graformer_deploy.compiler import Options, build

    _log.warning("Compiling %s for this machine, once.", model)
    bundle = build(model, Options("fp16" if half else "fp32", targets, required=targets if backend else ()))
    if bundle.manifest.assumed:
        _log.warning("Assumed %s. `gfdeploy compile` takes other values.", "; ".join(bundle.manifest.assumed))
    try:
        if place.is_dir():
            (place / SEAL).touch()  # whatever is left of an earlier copy is ours to replace
        write_bundle(bundle, place)
    except OSError as error:
        _log.warning("The next load compiles again, since the cache cannot be written: %s", error)
    return bundle
