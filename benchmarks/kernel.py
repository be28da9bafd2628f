"""What the compiler shows of the fused kernel, for each preset, skeleton and GPU. It needs no GPU.

python benchmarks/kernel.py
"""

import itertools
import re
import time

import networkx

from graformer_deploy.bundle.config import PRESETS
from graformer_deploy.export.fused.build import SHARED_KIB, tilings, widths
from graformer_deploy.export.fused.cubin import compile_cubin
from graformer_deploy.export.fused.program import pack, shape_of
from graformer_deploy.model.fold import fold
from graformer_deploy.model.network import GraFormer
from graformer_deploy.pose.skeleton import BODY16, HAND21

_STEPS_A_BLOCK = 14


def barriers_a_block(ptx: str) -> int:
    """The barriers that run in one GraFormer block: 14 turns of the loop, one with attention and two with a norm."""
    pieces = re.split(r"(?<=\n)(?=\$L__BB\w+:)|(?<=;)(?<=\d;)(?=\s*(?://.*)?\n)", re.sub(r"//.*", "", ptx))
    labels = {found[1]: n for n, piece in enumerate(pieces) if (found := re.match(r"(\$L__BB\w+):", piece))}
    flow = networkx.DiGraph()
    for n, piece in enumerate(pieces):
        barriers = len(re.findall(r"bar(?:rier)?\.sync", piece))
        jump = re.search(r"(@!?%\w+\s+)?bra(?:\.uni)?\s+(\$L__BB\w+);\s*$", piece)
        targets = ([labels[jump[2]]] if jump else []) + ([n + 1] if not jump or jump[1] else [])
        flow.add_edges_from(((n, target) for target in targets), weight=barriers)
    softmax = next(n for n, piece in enumerate(pieces) if "ex2.approx" in piece)
    loop = next(part for part in networkx.strongly_connected_components(flow) if softmax in part)

    def turn(instruction: str) -> int:
        """The fewest barriers on a way round the loop that runs this instruction."""
        at = next(n for n in sorted(loop) if instruction in pieces[n])
        return min(
            flow[at][after]["weight"] + networkx.dijkstra_path_length(flow, after, at) for after in loop & set(flow[at])
        )

    return (_STEPS_A_BLOCK - 3) * turn("cp.async.wait_group") + turn("ex2.approx") + 2 * turn("rsqrt.approx")


def main() -> None:
    print("preset joints arch poses warps registers spilled shared_KiB limit_KiB barriers_a_block seconds")
    for preset, skeleton, arch in itertools.product(PRESETS, (BODY16, HAND21), (87, 90)):
        model = fold(GraFormer(PRESETS[preset], skeleton))
        shape = shape_of(model)
        for columns in widths(shape, arch):
            tiling, began = tilings(shape, arch, columns)[0], time.perf_counter()
            cubin = compile_cubin(shape, pack(model, columns), tiling, arch)
            print(
                *(preset, skeleton.joints, f"sm_{arch}", shape.poses(columns), tiling.warps, cubin.registers),
                *(cubin.spilled_bytes, round(cubin.shared_bytes / 1024), SHARED_KIB[arch]),
                *(barriers_a_block(cubin.ptx), f"{time.perf_counter() - began:.1f}"),
                flush=True,
            )


if __name__ == "__main__":
    main()
