"""What training minimises."""

import torch
from torch import Tensor, nn

from graformer_deploy.model.network import GraFormer
from graformer_train.views import Batch

_GUESSED_BONE_WEIGHT, _SEEN_BONE_WEIGHT = 0.3, 0.05
_ROOTLESS_WEIGHT = 0.4
_JOINED_HANDS_WEIGHT, _JOINED_HANDS_M = 0.25, 0.18
_STEADINESS_WEIGHT = 0.15
_NUDGED_EVERY = 16  # one pose in this many is run twice, to see how far a nudge moves it
_TEACHER_WEIGHT = 0.7


class Objective(nn.Module):
    """The network and its loss as one module, so that they compile together."""

    def __init__(self, network: GraFormer, loss: str, mixed_precision: bool) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.mixed_precision = mixed_precision
        self.joints = [joint for joint, _ in network.skeleton.bones]
        self.parents = [parent for _, parent in network.skeleton.bones]
        names = network.skeleton.joint_names
        self.wrists = (names.index("left_wrist"), names.index("right_wrist")) if network.skeleton.has_body else None

    def forward(self, batch: Batch, taught: Tensor | None = None) -> Tensor:
        """The loss on a batch. `taught` is what a teacher makes of the same inputs."""
        count = len(batch.inputs)
        inputs = batch.inputs if batch.nudged is None else torch.cat([batch.inputs, batch.nudged[::_NUDGED_EVERY]])
        outputs = predict(self.network, inputs, self.mixed_precision)
        poses = outputs[:count]
        loss = self._fit(poses, batch.targets, batch.seen)
        if taught is not None:
            loss = torch.lerp(loss, self._fit(poses, _from_root(taught), batch.seen), _TEACHER_WEIGHT)
        if batch.nudged is not None:
            moved = _from_root(outputs[count:] - poses[::_NUDGED_EVERY])
            loss = loss + _STEADINESS_WEIGHT * _length(moved[..., 2:]).mean()
        return loss

    def _fit(self, poses: Tensor, targets: Tensor, seen: Tensor | None) -> Tensor:
        if self.loss == "mse":
            squared = (poses - targets).square()
            return (squared if seen is None else squared * seen.any(dim=1)[:, None, None]).mean()
        errors = _from_root(poses) - targets
        if seen is None:
            return _length(errors).mean()

        # Where the root is itself a guess, what matters most is that the seen joints agree with each other.
        mean_weights = seen / seen.sum(dim=1, keepdim=True).clamp(min=1)
        shift = (mean_weights[..., None] * errors).sum(dim=1, keepdim=True)
        among_seen = (mean_weights * _length(errors - shift)).sum(dim=1)
        mpjpe = _length(errors).mean(dim=1)
        place = torch.where(seen[:, 0], mpjpe, _ROOTLESS_WEIGHT * (mpjpe + among_seen))

        # The least distance alone would draw a joint that could be anywhere in towards its parent.
        stretch = (self._bone_lengths(poses) - self._bone_lengths(targets)).abs()
        both_seen = seen[:, self.joints] & seen[:, self.parents]
        bones = (stretch * torch.where(both_seen, _SEEN_BONE_WEIGHT, _GUESSED_BONE_WEIGHT)).mean(dim=1)
        return ((place + bones + self._parted_hands(poses, targets)) * seen.any(dim=1)).mean()

    def _parted_hands(self, poses: Tensor, targets: Tensor) -> Tensor | float:
        """Hands that touch look just like hands that are one behind the other, and parting them is the worse error."""
        if self.wrists is None:
            return 0.0
        left, right = self.wrists
        gap, true_gap = (joints[:, left] - joints[:, right] for joints in (poses, targets))
        return _JOINED_HANDS_WEIGHT * (_length(true_gap) < _JOINED_HANDS_M) * _length(gap - true_gap)

    def _bone_lengths(self, poses: Tensor) -> Tensor:
        return _length(poses[:, self.joints] - poses[:, self.parents])


def predict(network: GraFormer, inputs: Tensor, mixed_precision: bool) -> Tensor:
    """The network's poses. Its first and last layers stay in FP32: BF16 would round a joint by 2 mm."""
    tokens = network.input(inputs)
    with torch.autocast(inputs.device.type, torch.bfloat16, enabled=mixed_precision):
        tokens = network.refine(tokens)
    return network.output(tokens)


def _from_root(poses: Tensor) -> Tensor:
    return poses - poses[:, :1]


def _length(vectors: Tensor) -> Tensor:
    """With a gradient that stays finite at zero."""
    return (vectors.square().sum(dim=-1) + 1e-8).sqrt()
