"""Which products stay in 16 bits, so that every kind of person drifts less than the budget."""

import bisect
import copy
import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from graformer_deploy.export.int8 import Int8Model
from graformer_deploy.model.folded import FoldedGraFormer
from graformer_deploy.pose.metrics import joint_errors_mm
from graformer_deploy.pose.synthetic.kinds import Sample

# One video shows a narrow part of a kind, so the kind's mean must leave room. This much, in deviations from person to
# person, covers the real clips that we have.
_ROOM = 0.75
_RANKING_POSES = 64
_HALF_POSES = 48  # FP16 is slow on a CPU

Group = tuple[str, ...]
"""The names of products that are 8-bit together or not at all."""


@dataclass(frozen=True)
class Choice:
    """What a search found."""

    int8: Int8Model
    sensitivity_mm: dict[str, float]
    """By product: the hardest kind's drift with only that product's group in 8 bits."""
    drift_by_kind_mm: dict[str, float]
    within_budget: bool
    """If not, nothing is, and `int8` has only its least harmful group in 8 bits."""


class Judge:
    """Measures drift on held-out people, one kind at a time."""

    def __init__(self, model: FoldedGraFormer, held_out: Sample) -> None:
        self._inputs = held_out.by_kind(held_out.inputs)
        self._expected = held_out.by_kind(model.run(held_out.inputs))
        self.kinds = list(self._inputs)

    def drifts_mm(self, model: Int8Model | FoldedGraFormer, kind: str, count: int | None = None) -> np.ndarray:
        """The mean drift of each person of this kind, or of the first `count`."""
        poses = model.run(self._inputs[kind][:count])
        return joint_errors_mm(poses, self._expected[kind][:count]).mean(axis=1)


def choose(floats: FoldedGraFormer, all_int8: Int8Model, judge: Judge, budget_mm: float) -> Choice:
    """Take products of `all_int8` back to those of `floats`, the most harmful first, until the budget holds."""
    first_trial = _Trial(all_int8, judge)
    hardest_first = sorted(judge.kinds, key=first_trial.mean_mm, reverse=True)
    hardest = hardest_first[0]
    half_mm = float(judge.drifts_mm(floats.in_half(), hardest, _HALF_POSES).mean())

    products = floats.products()
    sensitivity_mm = {
        group: float(judge.drifts_mm(_with_only(group, all_int8, floats), hardest, _RANKING_POSES).mean())
        for group in _groups(products)
    }

    def harm(group: Group) -> float:
        """For each multiplication that it speeds up. Rounding errors are independent, so drifts add as squares."""
        return sensitivity_mm[group] ** 2 / sum(products[name].weight.numel() for name in group)

    ranking = sorted(sensitivity_mm, key=harm, reverse=True)
    trials = {0: first_trial}  # by how many groups are kept in 16 bits

    def holds(kept: int) -> bool:
        if kept not in trials:
            names = [name for group in ranking[kept:] for name in group]
            trials[kept] = _Trial(_with_only(names, all_int8, floats), judge)
        return all(math.hypot(trials[kept].bound_mm(kind), half_mm) <= budget_mm for kind in hardest_first)

    fewest_kept = 0 if holds(0) else bisect.bisect_left(range(len(ranking)), True, lo=1, key=holds)
    best = trials[min(fewest_kept, len(ranking) - 1)]
    return Choice(
        best.int8,
        {name: drift_mm for group, drift_mm in sensitivity_mm.items() for name in group},
        {kind: math.hypot(best.mean_mm(kind), half_mm) for kind in judge.kinds},
        within_budget=fewest_kept < len(ranking),
    )


class _Trial:
    """One choice of products. Each kind is run when it is first asked about, since a failure needs only one."""

    def __init__(self, int8: Int8Model, judge: Judge) -> None:
        self.int8, self._judge = int8, judge
        self._measured: dict[str, np.ndarray] = {}

    def mean_mm(self, kind: str) -> float:
        return float(self._drifts_mm(kind).mean())

    def bound_mm(self, kind: str) -> float:
        """A mean drift that a video of such people is unlikely to exceed."""
        drifts = self._drifts_mm(kind)
        return float(drifts.mean() + _ROOM * drifts.std())

    def _drifts_mm(self, kind: str) -> np.ndarray:
        if kind not in self._measured:
            self._measured[kind] = self._judge.drifts_mm(self.int8, kind)
        return self._measured[kind]


def _groups(names: Collection[str]) -> list[Group]:
    """An attention's q, k and v read one rounded input. Every other product stands alone."""
    groups: dict[str, list[str]] = {}
    for name in names:
        layer, _, part = name.rpartition(".")
        groups.setdefault(layer if part in ("q", "k", "v") else name, []).append(name)
    return [tuple(group) for group in groups.values()]


def _with_only(names: Collection[str], all_int8: Int8Model, floats: FoldedGraFormer) -> Int8Model:
    """The float model, with these products as they are in `all_int8`."""
    model = copy.deepcopy(floats)
    products, rounded = model.products(), all_int8.model.products()
    for name in names:
        products[name].load_state_dict(rounded[name].state_dict())
    return Int8Model(model, all_int8.quantiser, {name: all_int8.weight_scales[name] for name in names})
