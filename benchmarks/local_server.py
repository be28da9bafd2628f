"""NVIDIA's Triton Inference Server on this machine's loopback, for the server's benchmark and tests.

`make server` installs it from the nvidia-pytriton wheel, whose build has only the Python backend.
"""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tritonclient.grpc import InferenceServerClient, InferenceServerException

INSTALLED = Path(sys.prefix, "server")
_SERVER = INSTALLED / "pytriton" / "tritonserver"
_CHECKOUT = Path(__file__).parents[1]
_START_LIMIT_S = 120


@contextmanager
def serving(repository: Path) -> Iterator[str]:
    """Serve a repository of `--backend python` models over gRPC, and yield its address once they are ready."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with TemporaryDirectory() as scratch, Path(scratch, "log").open("w") as log:
        command = [
            _SERVER / "bin" / "tritonserver",
            f"--model-repository={repository.resolve()}",
            f"--backend-directory={_backends_in(Path(scratch))}",
            "--backend-config=python,shm-default-byte-size=4194304",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={port}",
            "--allow-http=false",
            "--allow-metrics=false",
            "--exit-timeout-secs=2",
        ]
        with subprocess.Popen(command, cwd=_CHECKOUT, env=_environment(), stdout=log, stderr=log) as process:
            try:
                if not _becomes_ready(f"127.0.0.1:{port}", process):
                    raise RuntimeError(f"the server did not start:\n{Path(log.name).read_text()}")
                yield f"127.0.0.1:{port}"
            finally:
                process.terminate()


def _backends_in(directory: Path) -> Path:
    """The Python backend, beside the stub for this version of Python."""
    backend = directory / "python"
    backend.mkdir()
    stubs = _SERVER / "python_backend_stubs" / sysconfig.get_python_version()
    for file in [*(_SERVER / "backends" / "python").iterdir(), *stubs.iterdir()]:
        (backend / file.name).symlink_to(file)
    return directory


def _environment() -> dict[str, str]:
    """The stub takes its packages from the first Python on PATH, and needs that Python's shared library."""
    libraries = [sysconfig.get_config_var("LIBDIR"), str(INSTALLED / "nvidia_pytriton.libs")]
    libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
    }


def _becomes_ready(address: str, process: subprocess.Popen) -> bool:
    end = time.monotonic() + _START_LIMIT_S
    while process.poll() is None and time.monotonic() < end:
        time.sleep(0.1)
        with suppress(InferenceServerException), InferenceServerClient(address) as client:
            if client.is_server_ready(client_timeout=1):
                return True
    return False
