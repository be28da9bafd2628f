"""One step of training: the loss, the optimisers and their state."""

import torch
from torch import Tensor, nn

from graformer_deploy.model.network import FeedForward, GraFormer
from graformer_train.recipes import Recipe

_MUON_RATE = 3.0  # times Adam's; Muon's updates have a spectral norm of one
_MIN_COLUMN_SUM = 0.05


class Objective(nn.Module):
    """The network and its loss as one module, so that they compile together."""

    def __init__(self, network: GraFormer, loss: str, mixed_precision: bool) -> None:
        super().__init__()
        self.network, self.loss, self.mixed_precision = network, loss, mixed_precision

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.mixed_precision):
            poses = self.network(inputs)
        poses = poses.float()
        if self.loss == "mse":
            return (poses - targets).square().mean()
        squared = (poses - poses[:, :1] - targets).square().sum(dim=-1)
        return (squared + 1e-8).sqrt().mean()


class Optimiser:
    """Adam, or Muon for the hidden matrices and Adam for the rest."""

    def __init__(self, network: GraFormer, recipe: Recipe) -> None:
        self._network, self._clip_norm = network, recipe.clip_norm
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
        for layer in self._network.layers:
            if isinstance(layer, FeedForward) and layer.adjacency is not None:  # a negative sum would give NaN
                layer.adjacency.diagonal().add_((_MIN_COLUMN_SUM - layer.adjacency.sum(dim=0)).clamp(min=0))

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
