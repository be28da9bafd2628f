"""GraFormer for inference: constants, GEMMs and native norms. Every artifact is made from this module.

The residual stream is (B, J, d). A `Gemm` takes rows (B J, d), so that it is one GEMM with its bias.
Where each reshape stands decides what TensorRT fuses: benchmarks/engine.py counts its kernels.
"""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from graformer_deploy.model.network import NORM_EPSILON, run_module


class Gemm(nn.Module):
    """`x @ weight + bias`: the unit that INT8 quantises."""

    weight: Tensor  # (in, out)
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight.contiguous())
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x, self.weight)


class Mix(nn.Module):
    """K constant mixes of each pose's joints, side by side: from its stream or its rows to rows (B J, K d)."""

    basis: Tensor  # (J K, J); see `interleave`

    def __init__(self, basis: Tensor, width: int) -> None:
        super().__init__()
        self.register_buffer("basis", basis.contiguous())
        self.joints, self.terms, self.width = basis.shape[1], basis.shape[0] // basis.shape[1], width

    def forward(self, x: Tensor) -> Tensor:
        return (self.basis @ x.reshape(-1, self.joints, self.width)).reshape(-1, self.terms * self.width)


class Norm(nn.Module):
    gain: Tensor
    bias: Tensor

    def __init__(self, gain: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("gain", gain)
        self.register_buffer("bias", bias)
        self.width, self.epsilon = len(gain), NORM_EPSILON

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, [self.width], self.gain, self.bias, self.epsilon)


class Conv(nn.Module):
    """Any graph convolution. Its GEMM is called `product` in stored plans and graphs."""

    def __init__(self, mix: Mix, gemm: Gemm) -> None:
        super().__init__()
        self.mix, self.product = mix, gemm

    def forward(self, x: Tensor) -> Tensor:
        return self.product(self.mix(x))


class Attention(nn.Module):
    """`qkv` gives the queries, keys and values side by side."""

    def __init__(self, norm: Norm, qkv: Gemm, out: Gemm, heads: int, joints: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = norm, qkv, out
        self.heads, self.joints, self.width = heads, joints, norm.width

    def forward(self, x: Tensor) -> Tensor:
        joints, heads, width, head_width = self.joints, self.heads, self.width, self.width // self.heads
        qkv = self.qkv(self.norm(x).reshape(-1, width)).reshape(-1, joints, 3, heads, head_width)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).reshape(3, -1, joints, head_width).unbind(0)  # each (B H, J, d / H)
        attended = (q @ k.transpose(1, 2)).softmax(-1) @ v
        rows = attended.reshape(-1, heads, joints, head_width).transpose(1, 2).reshape(-1, width)
        return (x.reshape(-1, width) + self.out(rows)).reshape(-1, joints, width)  # as rows, the sum is an epilogue


class FeedForward(nn.Module):
    """`mix` is the learned adjacency, or `nn.Identity` in a plain MLP."""

    bias: Tensor

    def __init__(self, norm: Norm, mix: nn.Module, up: Gemm, down: Gemm, bias: Tensor, joints: int) -> None:
        super().__init__()
        self.norm, self.mix, self.up, self.down = norm, mix, up, down
        self.register_buffer("bias", bias)
        self.joints, self.width = joints, norm.width

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.up(self.mix(self.norm(x)).reshape(-1, self.width)).relu()
        return x + (self.mix(self.down(hidden)).reshape(-1, self.joints, self.width) + self.bias)


class GraphLayers(nn.Module):
    def __init__(self, first: Conv, second: Conv) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.joints, self.width = first.mix.joints, first.mix.width

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x).relu()).relu().reshape(-1, self.joints, self.width)


class FoldedGraFormer(nn.Module):
    """(B, J, 2) to (B, J, 3), float32 at both ends, with the root at the origin."""

    input_bias: Tensor  # (J, d)

    def __init__(self, first: Conv, input_bias: Tensor, layers: list[nn.Module], last: Conv) -> None:
        super().__init__()
        self.input, self.layers, self.output = first, nn.Sequential(*layers), last
        self.register_buffer("input_bias", input_bias)
        self.joints, self.width = input_bias.shape
        self.stream_dtype = torch.float32

    def forward(self, keypoints: Tensor) -> Tensor:
        return self.read_out(self.layers(self.embed(keypoints)))

    def embed(self, keypoints: Tensor) -> Tensor:
        x = self.input(keypoints).reshape(-1, self.joints, self.width) + self.input_bias
        return x.to(self.stream_dtype)

    def read_out(self, x: Tensor) -> Tensor:
        return self.output(x.float()).reshape(-1, self.joints, 3)

    def in_half(self) -> "FoldedGraFormer":
        """A copy whose blocks are FP16. The two ends stay FP32: they are tiny, and FP16 metres step by a millimetre."""
        half = copy.deepcopy(self)
        half.layers.half()
        for gemm in half.gemms().values():
            gemm.weight = gemm.weight.T.contiguous().T  # as nn.Linear's, for which torch's FP16 GEMM is faster
        half.stream_dtype = torch.float16
        return half

    def gemms(self) -> dict[str, Gemm]:
        """The blocks' GEMMs by name, in the order they run."""
        return {name: part for name, part in self.layers.named_modules(prefix="layers") if isinstance(part, Gemm)}

    def run(self, inputs: np.ndarray) -> np.ndarray:
        return run_module(self, inputs)
