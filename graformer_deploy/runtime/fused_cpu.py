"""The fused kernel on the CPU."""

import numpy as np

from graformer_deploy.bundle.directory import Bundle
from graformer_deploy.bundle.entry_points import NETWORK, EntryPoint
from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.bundle.manifest import Artifact
from graformer_deploy.errors import UnavailableError
from graformer_deploy.runtime.machine_code import LoadedCode, address_of
from graformer_deploy.runtime.threads import share_out
from graformer_deploy.system.processor import INSTRUCTION_NAMES, runnable_instructions, usable_cores

_ALIGNMENT = 64
# A pose's time goes with the size of the weights. Reading this much takes a few times as long as waking a thread.
_BYTES_WORTH_A_THREAD = 6 * 2**20
_CHUNKS_A_THREAD = 16  # so that the threads finish together
_MOST_AT_ONCE = 256  # so that an interrupt is met within milliseconds


class FusedCpuRunner:
    device = "cpu"

    def __init__(
        self, content: bytes, layout: MachineCode, threads: int | None = None, entry: EntryPoint = NETWORK
    ) -> None:
        self._code, self._scratch_bytes = LoadedCode(content, layout), layout.scratch_bytes
        self._network = self._code.function("network", len(entry.arguments))
        self._in_order = entry.ordering(known=[name for name, _ in NETWORK.arguments])
        self._threads = threads or usable_cores()
        self._least_chunk = 1 + _BYTES_WORTH_A_THREAD // len(content)
        self._idle_scratch: list[tuple[np.ndarray, int]] = []
        self.arithmetic = f"{layout.arithmetic}, {INSTRUCTION_NAMES[layout.instructions]}"

    def run(self, inputs: np.ndarray) -> np.ndarray:
        count, joints, _ = inputs.shape
        poses = np.empty((count, joints, 3), np.float32)
        if count < 2 * self._least_chunk:
            self._run_into(inputs, poses)
            return poses
        even_share = count // (self._threads * _CHUNKS_A_THREAD)
        chunk = _MOST_AT_ONCE if self._threads == 1 else min(max(even_share, self._least_chunk), _MOST_AT_ONCE)
        share_out(
            lambda start, stop: self._run_into(inputs[start:stop], poses[start:stop]), count, chunk, self._threads
        )
        return poses

    def _run_into(self, inputs: np.ndarray, poses: np.ndarray) -> None:
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:  # each call that runs at the same time needs its own
            memory = np.zeros(self._scratch_bytes + _ALIGNMENT, np.uint8)
            scratch = memory, address_of(memory) + -address_of(memory) % _ALIGNMENT
        arguments = {
            "inputs": address_of(inputs),
            "poses": address_of(poses),
            "count": len(inputs),
            "constants": self._code.constants,
            "scratch": scratch[1],
        }
        self._network(*self._in_order(arguments))
        self._idle_scratch.append(scratch)


def platform() -> str:
    return INSTRUCTION_NAMES[runnable_instructions()[0]]


def runnable(artifacts: list[Artifact]) -> list[Artifact]:
    fitting = [
        artifact
        for instructions in runnable_instructions()
        for artifact in artifacts
        if artifact.code and artifact.code.instructions == instructions
    ]
    if not fitting:
        raise UnavailableError(f"the bundle has no code for {platform()}; compile it on this machine")
    return fitting


def open_runner(bundle: Bundle, artifact: Artifact, threads: int | None) -> FusedCpuRunner:
    assert artifact.code is not None
    entry = bundle.manifest.entry_points.get("network", NETWORK)
    return FusedCpuRunner(bundle.files[artifact.file], artifact.code, threads, entry)
