"""What a backend costs before its first pose: its files, and a new process's time and memory to load it."""

import subprocess
import sys
import time
from pathlib import Path

import msgspec

from graformer_deploy.bundle.directory import Bundle, read_bundle
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError


class Footprint(msgspec.Struct):
    size_mb: float
    """Of the network's files that the backend runs."""
    load_ms: float
    """To read the bundle, import the backend and pass the probe poses."""
    memory_mb: float
    """The whole process's resident memory after that, on the host."""


def footprint(path: Path, bundle: Bundle, artifact: Artifact, threads: int | None) -> Footprint:
    """Measured in a process of its own, since this one has already loaded every library."""
    request = msgspec.json.encode([artifact, threads])
    done = subprocess.run([sys.executable, "-m", __name__, path], input=request, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UnavailableError(f"{artifact.backend} cannot be loaded in a new process: {cause}")
    load_ms, memory_mb = msgspec.json.decode(done.stdout.splitlines()[-1])
    files = {artifact.file, *(kernel.file for kernel in artifact.kernels)}
    return Footprint(sum(len(bundle.files[file]) for file in files) / 1e6, load_ms, memory_mb)


def _load(path: str, artifact: Artifact, threads: int | None) -> tuple[float, float]:
    import psutil

    from graformer_deploy.lifter import Lifter

    began = time.perf_counter()
    lifter = Lifter(read_bundle(path), artifact, threads)
    load_ms = 1000 * (time.perf_counter() - began)
    memory_mb = psutil.Process().memory_info().rss / 1e6
    del lifter  # only now
    return load_ms, memory_mb


if __name__ == "__main__":
    print(list(_load(sys.argv[1], *msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[Artifact, int | None]))))
