"""The trainable GraFormer, as the authors' released code computes it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.model.graph import graph_conv, mix
from graformer_deploy.pose.skeleton import Skeleton

ADJACENCY_EPSILON = 1e-5
NORM_EPSILON = 1e-7  # for the native layer norm; the usual 1e-5 would move joints by up to 8 mm


def _relu(x: Tensor, training: bool) -> Tensor:
    """Compiled for training, `relu` keeps a mask of booleans, which on a CPU costs a quarter of the step."""
    if training and torch.compiler.is_compiling():
        return (x + x.abs()) / 2
    return x.relu()


class Norm(nn.Module):
    """Not `nn.LayerNorm`: the deviation is the unbiased one, and epsilon is added outside the root."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # the form that is deployed: several times faster, and the same but for epsilon
            return layer_norm(x, self.gain.shape, self.native_gain(), self.bias, NORM_EPSILON)
        return self.gain * (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6) + self.bias

    def native_gain(self) -> Tensor:
        """The gain that makes a native layer norm, whose deviation is the biased one, compute this."""
        return self.gain * (1 - 1 / len(self.gain)) ** 0.5


class Attention(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.norm = Norm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)
        self.drop_weights = nn.Dropout(config.inner_dropout)
        self.drop = nn.Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm(x)).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)  # (B, H, J, d / H)
        weights = (q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5).softmax(-1)
        return self.drop(self.out((self.drop_weights(weights) @ v).transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    """Two layers that mix the joints by one learned adjacency (LAM-GConv) or, without it, a transformer's MLP."""

    def __init__(self, config: ModelConfig, joints: int | None) -> None:
        super().__init__()
        self.norm = Norm(config.width)
        self.up = nn.Linear(config.width, 2 * config.width)
        self.down = nn.Linear(2 * config.width, config.width)
        self.adjacency = nn.Parameter(torch.eye(joints)) if joints else None
        self.drop = nn.Dropout(config.dropout)

    def mixing(self) -> Tensor | None:
        """The adjacency, scaled on both sides by its column sums."""
        if self.adjacency is None:
            return None
        scale = (self.adjacency.sum(dim=0) + ADJACENCY_EPSILON).rsqrt()
        return scale[:, None] * self.adjacency * scale

    def forward(self, x: Tensor) -> Tensor:
        x, mixing = self.norm(x), self.mixing()
        if mixing is None:
            return self.drop(self.down(_relu(self.up(x), self.training)))
        hidden = _relu(self.up(mix(mixing, x)), self.training)
        return self.drop(mix(mixing, hidden @ self.down.weight.T) + self.down.bias)


class GraphLayers(nn.Module):
    def __init__(self, config: ModelConfig, skeleton: Skeleton) -> None:
        super().__init__()
        self.first = graph_conv(config.width, config.width, skeleton, config)
        self.second = graph_conv(config.width, config.width, skeleton, config)
        self.drop = nn.Dropout(config.inner_dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.drop(_relu(self.first(x), self.training))
        return self.drop(_relu(self.second(hidden), self.training))


class GraFormer(nn.Module):
    """(B, J, 2) to (B, J, 3). As in the released code, the root is not subtracted."""

    def __init__(self, config: ModelConfig, skeleton: Skeleton) -> None:
        super().__init__()
        self.config, self.skeleton = config, skeleton
        self.input = graph_conv(2, config.width, skeleton, config)
        if config.joint_bias:
            self.input.bias = nn.Parameter(torch.randn(skeleton.joints, config.width) / 2)
        self.layers = nn.ModuleList(self._layer(kind) for kind in config.layers)
        self.output = graph_conv(config.width, 3, skeleton, config)
        with torch.no_grad():
            self.output.weight.div_(10)  # start near the size of a pose in metres

    def _layer(self, kind: str) -> nn.Module:
        if kind == "attention":
            return Attention(self.config)
        if kind == "graph":
            return GraphLayers(self.config, self.skeleton)
        return FeedForward(self.config, self.skeleton.joints if kind == "adjacency" else None)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.refine(self.input(x)))

    def refine(self, tokens: Tensor) -> Tensor:
        """The residual layers, on a token (B, J, width) for each joint."""
        for layer in self.layers:
            tokens = tokens + layer(tokens)
        return tokens

    def run(self, inputs: np.ndarray) -> np.ndarray:
        return run_module(self, inputs)


@torch.inference_mode()
def run_module(module: nn.Module, inputs: np.ndarray) -> np.ndarray:
    """A module's outputs for any number of poses, in pieces that fit the processor's cache."""
    device = next(iter(module.state_dict().values())).device
    pieces = torch.tensor(inputs, dtype=torch.float32).split(64 if device.type == "cpu" else 8192)
    return torch.cat([module(piece.to(device)).float().cpu() for piece in pieces]).numpy()
