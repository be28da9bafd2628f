"""The instruction sets that get code of their own, and the tile sizes that suit each."""

from dataclasses import dataclass

from graformer_deploy.system.processor import Instructions


@dataclass(frozen=True)
class Processor:
    instructions: Instructions
    triple: str
    features: str
    """What the code uses beyond the baseline. `system.processor` checks for all of it before any runs."""
    vector_bytes: int
    tile: tuple[int, int]
    """The most rows and vectors of accumulators that stay in registers, beside a row of its right operand."""
    narrow_tile: tuple[int, int] | None = None
    """The same for narrow operands, where another shape is faster."""
    dot_products: bool = False
    """Whether it sums 8-bit products exactly. AVX2's saturate, and the way around that is no faster than 16 bits."""
    half_floats: bool = False
    """Whether it multiplies FP16 at twice FP32's rate."""
    lane_operands: bool = False
    """Whether a multiplication can take one lane of a register, so that one load serves several steps."""
    prefetch_bytes: int = 0
    """How far ahead weights are asked for. The base model's do not fit a core's own caches."""

    @property
    def lanes(self) -> int:
        """Of FP32 values."""
        return self.vector_bytes // 4

    @property
    def is_arm(self) -> bool:
        return self.triple == _ARM

    @property
    def baseline(self) -> str:
        """LLVM's name for the oldest processor of the architecture."""
        return "generic" if self.is_arm else "x86-64"


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_SSE2 = "-slow-unaligned-mem-16"
_AVX2 = f"{_SSE2},+avx2,+fma,-slow-unaligned-mem-32"
_AVX_VNNI = f"{_AVX2},+avxvnni,+fast-dpwssd"
_AVX512 = f"{_AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni,+fast-dpwssd"
_ARMV8 = "+reserve-x18"  # Android, Apple's systems and Windows keep that register for themselves
_NEON = f"{_ARMV8},+dotprod,+fullfp16"

_ROWS = (
    Processor("avx512", _X86, _AVX512, vector_bytes=64, tile=(9, 3), dot_products=True, prefetch_bytes=8192),
    Processor(
        "avxvnni",
        _X86,
        _AVX_VNNI,
        vector_bytes=32,
        tile=(6, 2),
        narrow_tile=(4, 3),
        dot_products=True,
        prefetch_bytes=8192,
    ),
    Processor("avx2", _X86, _AVX2, vector_bytes=32, tile=(6, 2), prefetch_bytes=8192),
    Processor("sse2", _X86, _SSE2, vector_bytes=16, tile=(2, 4)),
    Processor(
        "neon", _ARM, _NEON, vector_bytes=16, tile=(4, 4), dot_products=True, half_floats=True, lane_operands=True
    ),
    Processor("armv8", _ARM, _ARMV8, vector_bytes=16, tile=(4, 4), lane_operands=True),
)
PROCESSORS: dict[Instructions, Processor] = {row.instructions: row for row in _ROWS}
