"""Which of a plan's INT8 GEMMs are worth quantising in TensorRT, where an engine's latency is its kernel launches.

TensorRT-RTX fuses nothing into an INT8 GEMM. Quantising its input and scaling its output are each a further kernel,
unless an elementwise one stands there anyway.
"""

from graformer_deploy.export.int8 import Int8Model

MAX_EXTRA_LAUNCHES = 10
"""Over the FP16 engine's."""

# By the GEMM's name within its layer, as the builder's plans show.
_EXTRA_LAUNCHES = {"qkv": 0, "out": 1, "up": 2, "down": 2, "first.product": 2, "second.product": 1}


def worth_launching(int8: Int8Model) -> list[str]:
    """The names of the GEMMs that put the most multiplications in INT8 for the launches that they add."""
    gemms = int8.model.gemms()
    launches = {name: _EXTRA_LAUNCHES[name.split(".", 2)[2]] for name in int8.weight_scales}
    cheapest_first = sorted(launches, key=lambda name: launches[name] / gemms[name].weight.numel())
    chosen, spare = set(), MAX_EXTRA_LAUNCHES
    for name in cheapest_first:
        if launches[name] <= spare:
            chosen.add(name)
            spare -= launches[name]
    return [name for name in gemms if name in chosen]
