"""Run by test_torch_tensorrt.py in Torch-TensorRT's own environment. Prints what it built from a model, as JSON.

With no GPU, its questions about the device are answered here, and it is stopped where it would load the engine.
"""

import json
import sys
from unittest import mock

import torch

from graformer_deploy.export.torch_tensorrt import compile_module
from graformer_deploy.model.fold import fold
from graformer_deploy.model.load import load_model
from graformer_deploy.runtime.engine_builder import load_tensorrt


class Built(Exception):
    """Holds the engine that was about to be loaded."""


def import_with_no_gpu():
    torch.cuda.current_device = lambda: 0
    torch.cuda.get_device_capability = lambda device=None: (8, 9)
    torch.cuda.mem_get_info = lambda device=None: (2**33, 2**33)
    import torch_tensorrt

    for name, module in list(sys.modules.items()):
        if name.startswith("torch_tensorrt.") and hasattr(module, "to_torch_device"):
            module.to_torch_device = lambda device: torch.device("cpu")
    return torch_tensorrt


def describe_build(library, module):
    from torch_tensorrt.dynamo.conversion._TRTInterpreter import TRTInterpreter, trt

    facts, configure = {}, TRTInterpreter._populate_trt_builder_config

    def note_the_settings(interpreter, *arguments):
        config, network = configure(interpreter, *arguments), interpreter.ctx.net
        layers = [network.get_layer(index) for index in range(network.num_layers)]
        gemms = [layer for layer in layers if layer.type == trt.LayerType.MATRIX_MULTIPLY]
        (profile,) = interpreter.optimization_profiles
        facts["tf32"] = config.get_flag(trt.BuilderFlag.TF32)
        facts["shapes"] = [list(shape) for shape in profile.get_shape(network.get_input(0).name)]
        facts["output"] = list(network.get_output(0).shape)
        facts["gemm_types"] = [layer.get_output(0).dtype.name for layer in gemms]
        return config

    def stop(plan):
        raise Built(bytes(plan))

    with (
        mock.patch.object(TRTInterpreter, "_populate_trt_builder_config", note_the_settings),
        mock.patch.object(trt, "Runtime", lambda logger: mock.Mock(deserialize_cuda_engine=stop)),
    ):
        try:
            compile_module(library, module, max_batch=1024)
        except Built as built:
            facts["engine_bytes"] = len(built.args[0])
    return facts


if __name__ == "__main__":
    library, model = import_with_no_gpu(), fold(load_model(sys.argv[1]).network)
    builds = {"fp16": describe_build(library, model.in_half()), "fp32": describe_build(library, model)}
    print(json.dumps(builds | {"our_builder": load_tensorrt().version}))
