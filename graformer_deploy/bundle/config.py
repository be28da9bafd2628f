"""The shape of a GraFormer: the paper's presets, variants and ablations."""

from typing import Literal

from msgspec import Struct

from graformer_deploy.errors import InputError

Ablation = Literal["none", "T", "C", "M", "AT", "AM"]

# The residual layers of one block.
_BLOCKS: dict[Ablation, tuple[str, ...]] = {
    "none": ("attention", "adjacency", "graph"),
    "T": ("attention", "mlp", "attention", "mlp"),
    "C": ("graph",),
    "M": ("attention", "graph"),
    "AT": ("attention", "adjacency"),
    "AM": ("attention", "mlp", "adjacency", "graph"),
}
_LIMITS = {"blocks": (1, 32), "width": (4, 1024), "heads": (1, 64), "order": (1, 3)}


class ModelConfig(Struct, frozen=True, forbid_unknown_fields=True):
    blocks: int = 5
    width: int = 96
    heads: int = 4
    dropout: float = 0.25
    """On the attention and learned-adjacency branches."""
    inner_dropout: float = 0.1
    """On the attention probabilities and inside the graph layers."""
    convolution: Literal["chebyshev", "semantic"] = "chebyshev"
    order: int = 2
    """Of the Chebyshev polynomial, which has one more term than this."""
    laplacian: Literal["random-walk", "symmetric"] = "random-walk"
    """The released code's, or the paper's rescaled symmetric one."""
    ablation: Ablation = "none"
    joint_bias: bool = False
    """Give the input layer a bias for each joint. The paper has none; it costs nothing at run time."""

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} is {getattr(self, name)}; expected {low} to {high}")
        if self.width % self.heads:
            raise InputError(f"a width of {self.width} does not divide into {self.heads} heads")
        if not (0 <= self.dropout < 1 and 0 <= self.inner_dropout < 1):
            raise InputError(f"dropout is {self.dropout} and {self.inner_dropout}; expected at least 0 and below 1")

    @property
    def layers(self) -> tuple[str, ...]:
        return _BLOCKS[self.ablation] * self.blocks


PRESETS = {
    "small": ModelConfig(blocks=2, width=64, dropout=0.1),
    "base": ModelConfig(),
    "large": ModelConfig(blocks=6, width=128, dropout=0.45),
}
