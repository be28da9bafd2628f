"""From the trainable network to the folded one, in float64."""

import copy

import torch
from torch import nn

from graformer_deploy.model import folded, network
from graformer_deploy.model.folded import Conv, FoldedGraFormer, Gemm, Mix
from graformer_deploy.model.graph import GraphConv, interleave


@torch.no_grad()
def fold(model: network.GraFormer) -> FoldedGraFormer:
    model = copy.deepcopy(model).cpu().double().requires_grad_(False)
    joints, width = model.skeleton.joints, model.config.width
    first = _conv(model.input.basis(), model.input.weight, torch.zeros(width))
    basis = model.output.basis()
    last = _conv(basis - basis[:, :1], model.output.weight, torch.zeros(3))  # subtracting the root cancels the bias
    layers = [_fold_layer(layer, joints) for layer in model.layers]
    return FoldedGraFormer(first, model.input.bias.expand(joints, width).clone(), layers, last).float().eval()


def _conv(basis: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> Conv:
    return Conv(Mix(interleave(basis), len(weight) // len(basis)), Gemm(weight.data, bias.data))


def _fold_conv(conv: GraphConv) -> Conv:
    return _conv(conv.basis(), conv.weight, conv.bias)


def _fold_layer(layer: nn.Module, joints: int) -> nn.Module:
    if isinstance(layer, network.Attention):
        return _fold_attention(layer, joints)
    if isinstance(layer, network.FeedForward):
        return _fold_feed_forward(layer, joints)
    assert isinstance(layer, network.GraphLayers)
    return folded.GraphLayers(_fold_conv(layer.first), _fold_conv(layer.second))


def _fold_attention(layer: network.Attention, joints: int) -> folded.Attention:
    width = len(layer.norm.gain)
    q, k, v = (layer.norm.native_gain()[:, None] * layer.qkv.weight.T).chunk(3, dim=1)
    q_bias, _, v_bias = layer.qkv(layer.norm.bias).chunk(3)  # the key bias cancels in the softmax
    scale = (width // layer.heads) ** -0.5
    return folded.Attention(
        folded.Norm(torch.ones(width), torch.zeros(width)),
        Gemm(torch.cat([q * scale, k, v], dim=1), torch.cat([q_bias * scale, torch.zeros(2 * width)])),
        Gemm(layer.out.weight.T, layer.out(v_bias)),  # attention weights sum to one, so v's bias passes through
        layer.heads,
        joints,
    )


def _fold_feed_forward(layer: network.FeedForward, joints: int) -> folded.FeedForward:
    """The norm keeps its gain and bias: behind the adjacency the bias would be one a joint, and cost an extra add."""
    width, mixing = len(layer.norm.gain), layer.mixing()
    return folded.FeedForward(
        folded.Norm(layer.norm.native_gain(), layer.norm.bias.data),
        nn.Identity() if mixing is None else Mix(mixing, width),
        Gemm(layer.up.weight.T, layer.up.bias.data),
        Gemm(layer.down.weight.T, torch.zeros(width)),
        layer.down.bias.data,
        joints,
    )
