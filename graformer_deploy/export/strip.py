"""A bundle cut down to what some of its backends need on a device."""

from collections.abc import Sequence

from msgspec.structs import replace

from graformer_deploy.bundle.directory import PROBE_INPUTS, PROBE_OUTPUTS, Bundle, graph_name
from graformer_deploy.bundle.gpu_kernel import PRE_POST_PTX
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.runtime.backends import BACKENDS, backend_name
from graformer_deploy.runtime.runner import required_artifacts


def strip(bundle: Bundle, backends: Sequence[str]) -> Bundle:
    """Without the checkpoint, the lift graphs and the other backends. Raises UnavailableError if it lacks one of these.

    The probes stay, and so does the code for every processor and GPU, since the device may be any of them.
    """
    manifest, names = bundle.manifest, list(dict.fromkeys(backend_name(name) for name in backends))
    artifacts = _network_artifacts(bundle, names)
    lift_code = [artifact for artifact in manifest.lift_artifacts if artifact.code]

    needed = {PROBE_INPUTS, PROBE_OUTPUTS, *(artifact.file for artifact in artifacts + lift_code)}
    needed |= {kernel.file for artifact in artifacts for kernel in artifact.kernels}
    if manifest.lift_probes:
        needed.add(manifest.lift_probes.file)
    if any(BACKENDS[name].needs_gpu for name in names):
        needed.add(PRE_POST_PTX)

    removed = {row.target: f"stripped without --backend {name}" for name, row in BACKENDS.items() if name not in names}
    stripped = replace(
        manifest,
        artifacts=artifacts,
        lift_artifacts=lift_code,
        backend_order=[name for name in dict.fromkeys(manifest.backend_order + names) if name in names],
        skipped=removed | manifest.skipped,
        files={name: digest for name, digest in manifest.files.items() if name in needed},
    )
    return Bundle(stripped, {name: content for name, content in bundle.files.items() if name in needed})


def _network_artifacts(bundle: Bundle, backends: Sequence[str]) -> list[Artifact]:
    """Those that the backends run, and the graphs from which a device builds an engine for its own GPU."""
    files = set()
    for backend in backends:
        served = required_artifacts(bundle, backend)
        files |= {artifact.file for artifact in served}
        if BACKENDS[backend].builds_on_loading:
            files |= {graph_name(artifact.precision) for artifact in served}
    return [
        artifact if artifact.backend in backends else replace(artifact, backend=None)
        for artifact in bundle.manifest.artifacts
        if artifact.file in files
    ]
