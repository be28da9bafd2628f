"""The instruction sets that get code of their own, and the tile sizes that suit each."""

from dataclasses import dataclass

from graformer_deploy.system.processor import Instructions


@dataclass(frozen=True)
class Processor:
    instructions: Instructions
    triple: str
    model: str
    """LLVM's name for the oldest processor that the code must run on."""
    features: str
    """What the code uses beyond that. `system.processor` checks for all of it before any runs."""
    vector_bytes: int
    registers: int
    tile: tuple[int, int]
    """The most rows and vectors of a product that stay in registers, beside a row of its right operand."""
    lane_operands: bool = False
    """Whether a multiplication can take one lane of a register, so that one load serves several steps."""

    @property
    def lanes(self) -> int:
        """Of FP32 values."""
        return self.vector_bytes // 4


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = "+avx2,+fma,-slow-unaligned-mem-16,-slow-unaligned-mem-32"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni,+fast-dpwssd"

PROCESSORS: dict[Instructions, Processor] = {
    "avx512": Processor("avx512", _X86, "x86-64", _AVX512, vector_bytes=64, registers=32, tile=(9, 3)),
    "avx2": Processor("avx2", _X86, "x86-64", _AVX2, vector_bytes=32, registers=16, tile=(6, 2)),
    "neon": Processor(
        "neon", _ARM, "generic", "+dotprod,+fullfp16", vector_bytes=16, registers=32, tile=(4, 4), lane_operands=True
    ),
}
