"""Graph convolutions. Each is `sum_k S_k X W_k + b`; they differ only in the basis S."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.pose.skeleton import Skeleton


def chebyshev_basis(skeleton: Skeleton, config: ModelConfig) -> np.ndarray:
    """The polynomials T_0 to T_order of the skeleton's Laplacian, (K, J, J)."""
    identity = np.eye(skeleton.joints)
    links = skeleton.adjacency() + identity
    degree = links.sum(axis=1)
    if config.laplacian == "symmetric":
        laplacian = identity - links / np.sqrt(np.outer(degree, degree))
        laplacian = 2 * laplacian / np.linalg.eigvalsh(laplacian)[-1] - identity
    else:
        laplacian = identity - links / degree[:, None]
    terms = [identity, laplacian]
    while len(terms) <= config.order:
        terms.append(2 * laplacian @ terms[-1] - terms[-2])
    return np.stack(terms)


def interleave(basis: Tensor) -> Tensor:
    """(K, J, J) as (J K, J), so that mixing (B, J, d) and reshaping to (B, J, K d) sets each joint's terms in a row."""
    return basis.transpose(0, 1).flatten(0, 1)


class GraphConv(nn.Module):
    def __init__(self, terms: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(terms * inputs, outputs) * (terms * inputs) ** -0.5 / 2)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def basis(self) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        basis = self.basis()
        if self.weight.shape[1] < x.shape[2]:  # the output layer: project first, which leaves far less to mix
            projected = x @ self.weight.unflatten(0, (len(basis), -1)).transpose(0, 1).flatten(1)
            return torch.einsum("kij,bjko->bio", basis, projected.unflatten(2, (len(basis), -1))) + self.bias
        mixed = mix(interleave(basis), x)
        return linear(mixed.reshape(x.shape[0], x.shape[1], self.weight.shape[0]), self.weight.T, self.bias)


def mix(matrix: Tensor, x: Tensor) -> Tensor:
    """`matrix @ x` for each pose, without the transposed copies that broadcasting makes."""
    return torch.bmm(matrix.expand(x.shape[0], -1, -1), x)


class ChebyshevConv(GraphConv):
    polynomials: Tensor

    def __init__(self, inputs: int, outputs: int, skeleton: Skeleton, config: ModelConfig) -> None:
        super().__init__(config.order + 1, inputs, outputs)
        self.register_buffer("polynomials", torch.from_numpy(chebyshev_basis(skeleton, config)), persistent=False)

    def basis(self) -> Tensor:
        return self.polynomials.to(self.weight.dtype)


class SemanticConv(GraphConv):
    """A softmax over each joint's edges and self-loop, with one weight for the joint and one for its neighbours."""

    linked: Tensor

    def __init__(self, inputs: int, outputs: int, skeleton: Skeleton, config: ModelConfig) -> None:
        super().__init__(2, inputs, outputs)
        links = skeleton.adjacency() + np.eye(skeleton.joints)
        self.register_buffer("linked", torch.from_numpy(links > 0), persistent=False)
        self.logits = nn.Parameter(torch.ones(links.shape))

    def basis(self) -> Tensor:
        edge_weights = self.logits.masked_fill(~self.linked, -torch.inf).softmax(dim=1)
        own = torch.diag(edge_weights.diagonal())
        return torch.stack([own, edge_weights - own])


def graph_conv(inputs: int, outputs: int, skeleton: Skeleton, config: ModelConfig) -> GraphConv:
    kind = SemanticConv if config.convolution == "semantic" else ChebyshevConv
    return kind(inputs, outputs, skeleton, config)
