"""The optimisers and their state."""

import torch
from torch import Tensor, nn

from graformer_deploy.model.network import FeedForward, GraFormer
from graformer_train.recipes import Recipe

_MUON_RATE = 3.0  # times Adam's; Muon's updates have a spectral norm of one
_MIN_COLUMN_SUM = 0.05


@torch.no_grad()
def keep_column_sums_positive(network: GraFormer) -> None:
    """A learned adjacency is scaled by the roots of its column sums, so a negative one would give NaN."""
    for layer in network.layers:
        if isinstance(layer, FeedForward) and layer.adjacency is not None:
            shortfall = (_MIN_COLUMN_SUM - layer.adjacency.sum(dim=0)).clamp(min=0)
            layer.adjacency.diagonal().add_(shortfall)


class Optimiser:
    """Adam, or Muon for the hidden matrices and Adam for the rest."""

    def __init__(self, network: GraFormer, recipe: Recipe) -> None:
        self._network = network
        self._clip_norm = recipe.clip_norm
        named = dict(network.named_parameters())
        hidden = [name for name in named if name.startswith("layers") and name.endswith("weight")]
        rate, decay = recipe.learning_rate, recipe.weight_decay
        self._parts: list[tuple[torch.optim.Optimizer, float]] = []
        if recipe.optimizer == "muon":
            muon = torch.optim.Muon([named.pop(name) for name in hidden], weight_decay=decay)
            self._parts.append((muon, _MUON_RATE * rate))
            decay = 0.0
        self._parts.append((torch.optim.AdamW(named.values(), weight_decay=decay, fused=True), rate))

    @torch.no_grad()
    def step(self, rate_factor: float) -> None:
        nn.utils.clip_grad_norm_(self._network.parameters(), self._clip_norm)
        for optimiser, rate in self._parts:
            optimiser.param_groups[0]["lr"] = rate * rate_factor
            optimiser.step()
            optimiser.zero_grad()
        keep_column_sums_positive(self._network)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{part}.{parameter}.{key}": tensor
            for part, (optimiser, _) in enumerate(self._parts)
            for parameter, tensors in optimiser.state_dict()["state"].items()
            for key, tensor in tensors.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser, _ in self._parts]
        for name, tensor in tensors.items():
            part, parameter, key = name.split(".")
            states[int(part)]["state"].setdefault(int(parameter), {})[key] = tensor
        for (optimiser, _), state in zip(self._parts, states, strict=True):
            optimiser.load_state_dict(state)
