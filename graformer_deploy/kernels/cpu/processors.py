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
    tile: tuple[int, int]
    """The most rows and vectors of a product that stay in registers, beside a row of its right operand."""
    dot_products: bool = False
    """Whether it sums 8-bit products exactly. AVX2's saturate, and the way around that is no faster than 16 bits."""
    lane_operands: bool = False
    """Whether a multiplication can take one lane of a register, so that one load serves several steps."""
    prefetch_bytes: int = 0
    """How far ahead weights are asked for. The base model's do not fit a core's own caches."""

    @property
    def lanes(self) -> int:
        """Of FP32 values."""
        return self.vector_bytes // 4


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX2 = "+avx2,+fma,-slow-unaligned-mem-16,-slow-unaligned-mem-32"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni,+fast-dpwssd"
_NEON = "+dotprod,+fullfp16"

PROCESSORS: dict[Instructions, Processor] = {
    "avx512": Processor(
        "avx512", _X86, "x86-64", _AVX512, vector_bytes=64, tile=(9, 3), dot_products=True, prefetch_bytes=4096
    ),
    "avx2": Processor("avx2", _X86, "x86-64", _AVX2, vector_bytes=32, tile=(6, 2), prefetch_bytes=4096),
    "neon": Processor(
        "neon", _ARM, "generic", _NEON, vector_bytes=16, tile=(4, 4), dot_products=True, lane_operands=True
    ),
}
