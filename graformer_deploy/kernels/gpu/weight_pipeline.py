"""The constants, laid out in the order they are read and streamed through shared memory a stage at a time.

Every warp of a block reads the same constants, so they copy each stage together and meet at one barrier for it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from llvmlite import ir

from graformer_deploy.bundle.gpu_kernel import BLOCK_POSES, WARP
from graformer_deploy.kernels.emit import INT8, INT32, INT64
from graformer_deploy.kernels.gpu.warp import AMPERE, SHARED_SPACE, Warp

STAGE_BYTES = 16 * 1024

_VECTOR_BYTES = 16  # the most that a lane moves with one instruction
_SHARE_BYTES = STAGE_BYTES // BLOCK_POSES  # each warp's is in one piece, so that a copy's offset fits its instruction
_COPY_OFFSETS = range(0, _SHARE_BYTES, WARP * _VECTOR_BYTES)
_STAGES_AHEAD = 2  # the copies run at most this far past the stage that is being read


class WeightPipeline:
    """`load` stores a constant and writes the code that reads it."""

    def __init__(self, warp: Warp) -> None:
        self._warp = warp
        self._ring = _AsynchronousRing(warp) if warp.arch >= AMPERE else _RegisterRing(warp)
        self._first_state = self._ring.state
        self._content = bytearray()
        self._stages: list[np.ndarray] = []  # of the open section, each (repeats, STAGE_BYTES)
        self._used_bytes = STAGE_BYTES  # of the last of those

    @property
    def constants(self) -> bytes:
        return bytes(self._content) + bytes(_STAGES_AHEAD * STAGE_BYTES)

    @property
    def state(self) -> list[ir.Value]:
        """The values that a loop round any `load` must carry."""
        return self._ring.state

    @state.setter
    def state(self, values: list[ir.Value]) -> None:
        self._ring.state = values

    @contextmanager
    def section(self) -> Iterator[None]:
        """Code that runs one or more times, each time with its own constants. It starts on a new stage."""
        self._stages, self._used_bytes = [], STAGE_BYTES
        yield
        self._content += np.hstack(self._stages).tobytes()

    def load(self, values: np.ndarray, kind: ir.Type) -> list[ir.Value]:
        """Four registers of this type for each lane.

        `values` is (repeats of the section, lanes, 16 bytes of any shape). With fewer than 32 lanes, they wrap round.
        """
        repeats, lanes = values.shape[:2]
        size = lanes * _VECTOR_BYTES
        if self._used_bytes + size > STAGE_BYTES:
            self._split_schedule()
            self._ring.advance()
            self._stages.append(np.zeros((repeats, STAGE_BYTES), np.uint8))
            self._used_bytes = 0
        start = self._used_bytes
        self._used_bytes += size
        self._stages[-1][:, start : start + size] = np.ascontiguousarray(values).reshape(repeats, -1).view(np.uint8)
        warp = self._warp
        address = warp.add(self._ring.slot, warp.mul(warp.urem(warp.lane, INT32(lanes)), INT32(_VECTOR_BYTES)))
        return warp.instruction(f"ld.shared.v4.b32 {{$0, $1, $2, $3}}, [$4+{start}]", [kind] * 4, address)

    def finish(self) -> None:
        self._ring.finish()

    def only_copy(self) -> None:
        """The whole work of a warp that has no pose. Write it last, when the number of stages is known."""

        def step(_: ir.Value, state: list[ir.Value]) -> list[ir.Value]:
            self.state = state
            self._ring.advance()
            return self.state

        self._warp.accumulate(len(self._content) // STAGE_BYTES, self._first_state, step)
        self.finish()

    def _split_schedule(self) -> None:
        """A branch that is never taken, since the constants' address is even.

        NVIDIA's assembler moves work across a barrier but not across a branch. Left alone, it runs the loads so far
        ahead of the GEMMs that it spills registers. Each branch has its own test, or it would merge them.
        """
        warp = self._warp
        odd = 2 * (len(self._content) // STAGE_BYTES + len(self._stages)) + 1
        never = warp.icmp_unsigned("==", warp.trunc(warp.arguments.constants, INT32), INT32(odd))
        warp.instruction("@$0 trap", [], never)


class _Ring:
    """Slots in shared memory that the stages pass through in turn."""

    def __init__(self, warp: Warp, slots: int) -> None:
        self._warp = warp
        memory = ir.GlobalVariable(warp.module, ir.ArrayType(INT8, slots * STAGE_BYTES), "ring", SHARED_SPACE)
        memory.linkage, memory.align = "internal", _VECTOR_BYTES
        memory.initializer = memory.value_type(ir.Undefined)
        start = warp.ptrtoint(memory, INT32)
        self._slots = [warp.add(start, INT32(slot * STAGE_BYTES)) for slot in range(slots)]
        share_start = warp.mul(warp.index_in_block, INT32(_SHARE_BYTES))
        self._thread_offset = warp.add(share_start, warp.mul(warp.lane, INT32(_VECTOR_BYTES)))
        self._source = warp.element(warp.arguments.constants, self._thread_offset, 1)
        self._in_transit: list[ir.Value] = []
        self.slot = self._slots[-1]
        """The address of the stage that may be read. The first `advance` wraps it round to the first slot."""

    @property
    def state(self) -> list[ir.Value]:
        return [self.slot, self._source, *self._in_transit]

    @state.setter
    def state(self, values: list[ir.Value]) -> None:
        self.slot, self._source, *self._in_transit = values

    def advance(self) -> None:
        """Leave this stage, and wait until the next can be read."""
        raise NotImplementedError

    def finish(self) -> None:
        """Leave no copy under way."""

    def _next_slot(self) -> ir.Value:
        warp = self._warp
        at_end = warp.icmp_unsigned("==", self.slot, self._slots[-1])
        return warp.select(at_end, self._slots[0], warp.add(self.slot, INT32(STAGE_BYTES)))

    def _take_source(self) -> ir.Value:
        """Where this thread's share of the next stage to fetch begins."""
        source = self._source
        self._source = self._warp.add(source, INT64(STAGE_BYTES))
        return source

    def _meet(self) -> None:
        # Not `bar.sync`, which all warps must reach at the same instruction: those with no pose are elsewhere.
        self._warp.instruction("barrier.sync 0", [])


class _AsynchronousRing(_Ring):
    """One stage is read while the next two arrive. That is 48 KiB, the most that a launch gets without asking."""

    def __init__(self, warp: Warp) -> None:
        super().__init__(warp, slots=_STAGES_AHEAD + 1)
        for slot in self._slots[:-1]:
            self._fetch_into(slot)

    def advance(self) -> None:
        self._warp.instruction(f"cp.async.wait_group {_STAGES_AHEAD - 1}", [])
        self._meet()  # now every thread's share has arrived, and every warp has left the old slot
        self._fetch_into(self.slot)
        self.slot = self._next_slot()

    def finish(self) -> None:
        self._warp.instruction("cp.async.wait_group 0", [])

    def _fetch_into(self, slot: ir.Value) -> None:
        warp, source = self._warp, self._take_source()
        target = warp.add(slot, self._thread_offset)
        for at in _COPY_OFFSETS:
            warp.instruction(f"cp.async.cg.shared.global [$0+{at}], [$1+{at}], {_VECTOR_BYTES}", [], target, source)
        warp.instruction("cp.async.commit_group", [])


class _RegisterRing(_Ring):
    """Turing cannot copy straight to shared memory, so the next stage waits in registers while this one is read."""

    def __init__(self, warp: Warp) -> None:
        super().__init__(warp, slots=2)
        self._fetch()

    def advance(self) -> None:
        warp = self._warp
        self.slot = self._next_slot()  # every warp left this slot before the last barrier
        target = warp.add(self.slot, self._thread_offset)
        for n, at in enumerate(_COPY_OFFSETS):
            vector = self._in_transit[4 * n : 4 * n + 4]
            warp.instruction(f"st.shared.v4.b32 [$0+{at}], {{$1, $2, $3, $4}}", [], target, *vector)
        self._meet()
        self._fetch()

    def _fetch(self) -> None:
        source = self._take_source()
        self._in_transit = []
        for at in _COPY_OFFSETS:
            text = f"ld.global.v4.b32 {{$0, $1, $2, $3}}, [$4+{at}]"
            self._in_transit += self._warp.instruction(text, [INT32] * 4, source)
