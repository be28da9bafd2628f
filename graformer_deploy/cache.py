"""From a model's name or path to a backend that serves it. A checkpoint is compiled once, into the user's cache."""

import logging
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

from graformer_deploy.bundle.directory import SEAL, Bundle, read_bundle, sha256, write_bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.bundle.withdrawn import why_not_int8
from graformer_deploy.errors import CheckError, InputError, UnavailableError, require
from graformer_deploy.runtime.backends import AUTO_ORDER, BACKENDS, GRAPHS, backend_name
from graformer_deploy.runtime.cuda.driver import find_gpu
from graformer_deploy.runtime.runner import artifacts_for, platform_of, worth_running
from graformer_deploy.system.builtin import BUILTIN_MODELS, model_path
from graformer_deploy.system.cache_entries import mark_used, trim_cache
from graformer_deploy.system.files import cache_dir

_log = logging.getLogger(__name__)
_Opened = TypeVar("_Opened")


def open_model(model: str | Path, backend: str, open_artifact: Callable[[Bundle, Artifact], _Opened]) -> _Opened:
    """What `open_artifact` returns for the first backend on which it succeeds.

    Args:
        model: A bundle's directory, a checkpoint or a built-in model's name.
        backend: `auto`, or the one backend to use.
        open_artifact: Raises UnavailableError or CheckError to pass an artifact over. The backend's next
            precision is then tried, and after its last, the next backend.
    """
    given = read_bundle(model_path(model)) if model_path(model).is_dir() else None
    listed = given.manifest.backend_order if given else AUTO_ORDER
    known = [name for name in listed if name in BACKENDS]  # a later release may list more
    order = known if backend == "auto" else [backend_name(backend)]

    passed_over: dict[str, UnavailableError | CheckError] = {}
    for name in order:
        try:
            opened = _open_best_precision(given or _cached_bundle(model, name), name, open_artifact)
        except (UnavailableError, CheckError) as error:
            passed_over[name] = error
        else:
            _explain(passed_over, given)
            return opened
    last_error = passed_over[order[-1]]
    _explain({name: error for name, error in passed_over.items() if str(error) != str(last_error)}, given)
    raise last_error


def bundle_for(model: str | Path, backend: str | None = None) -> Bundle:
    """The bundle at this path, or one made for this machine from a checkpoint or built-in model."""
    if model_path(model).is_dir():
        return read_bundle(model_path(model))
    return open_model(model, backend or "auto", lambda bundle, artifact: bundle)


def _open_best_precision(bundle: Bundle, backend: str, open_artifact: Callable[[Bundle, Artifact], _Opened]) -> _Opened:
    """If no precision opens, the error is that of the best."""
    failures: list[UnavailableError | CheckError] = []
    for artifact in worth_running(bundle, backend):
        try:
            opened = open_artifact(bundle, artifact)
        except (UnavailableError, CheckError) as error:
            failures.append(error)
        else:
            reason = str(failures[0]) if failures else why_not_int8(bundle.manifest, artifact)
            if reason:
                _log.warning("Running %s, since %s.", artifact.precision.upper(), reason)
            return opened
    raise failures[0]


def _explain(passed_over: Mapping[str, Exception], bundle: Bundle | None) -> None:
    for backend, reason in passed_over.items():
        _log.log(logging.INFO if _no_surprise(backend, bundle) else logging.WARNING, "Not %s: %s", backend, reason)


def _no_surprise(backend: str, bundle: Bundle | None) -> bool:
    """Whether a user expects this backend to be passed over: there is no GPU, or `compile` said that it skipped it."""
    row = BACKENDS[backend]
    if row.needs_gpu and find_gpu() is None:
        return True
    return bundle is not None and row.target in bundle.manifest.skipped and not artifacts_for(bundle, backend)


def _cached_bundle(model: str | Path, backend: str) -> Bundle:
    """A bundle that holds only what this backend needs on this machine."""
    path = model_path(model)
    if not path.is_file():
        raise InputError(
            f"there is no bundle or checkpoint {model}, nor a built-in model of that name ({', '.join(BUILTIN_MODELS)})"
        )
    key = sha256(f"{_code_digest()} {backend} {platform_of(backend)} ".encode() + path.read_bytes())
    place = cache_dir() / "bundles" / key[:24]
    mark_used(place)
    try:
        return read_bundle(place)
    except (InputError, FileNotFoundError):  # another process may drop it while it is read
        bundle = _compile(model, backend)
    try:
        if place.is_dir():
            (place / SEAL).touch()  # whatever is left of an earlier copy is ours to replace
        write_bundle(bundle, place)
    except OSError as error:
        _log.warning("The next load compiles again, since the cache cannot be written: %s", error)
    trim_cache()
    return bundle


def _compile(model: str | Path, backend: str) -> Bundle:
    require("torch", "without it only a compiled bundle loads, so make one with `gfdeploy compile` elsewhere")
    from graformer_deploy.compiler import Options, build

    row = BACKENDS[backend]
    targets = [GRAPHS, row.target] if row.builds_on_loading else [row.target]
    _log.warning("Compiling %s for this machine, once.", model)
    bundle = build(model, Options(row.cached_precision, targets, required=targets, only_here=True))
    if bundle.manifest.assumed:
        _log.warning("Assumed %s. `gfdeploy compile` takes other values.", "; ".join(bundle.manifest.assumed))
    return bundle


@cache
def _code_digest() -> str:
    """Of this package's source, so that a bundle made by any other code is never picked up, whatever its version."""
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return sha256(b"".join(source.read_bytes() for source in sources))
