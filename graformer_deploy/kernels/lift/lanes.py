"""Code that is written in `Operations`, run on LLVM values, for one person, with a lane for each point or joint.

On a CPU the lanes are those of a vector. On a GPU they are a warp's threads, each of which holds one scalar.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from llvmlite import ir

from graformer_deploy.kernels.emit import FLOAT, Emitter
from graformer_deploy.pose import geometry
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.lens import Lens

MAY_FUSE = ("contract",)  # a multiplication and an addition; NaN keeps its meaning


class Lanes(Protocol):
    """What a processor must be able to do across lanes. Per-person values are scalars, the same in every lane."""

    builder: Emitter

    def constant(self, values: np.ndarray) -> ir.Value:
        """A float for each lane."""

    def spread(self, scalar: ir.Value, count: int) -> ir.Value:
        """A float or a flag, in each of `count` lanes."""

    def shuffle(self, x: ir.Value, sources: Sequence[int]) -> ir.Value:
        """Lane i gets the float of lane `sources[i]`."""

    def total(self, x: ir.Value, count: int) -> ir.Value:
        """The sum of the first `count` lanes, as a scalar."""

    def mix(self, x: ir.Value, weights: Any, squared: bool) -> ir.Value:
        """For each joint, the sum of the points' lanes times their weights, or times the squares of those."""


class TracedLift:
    """One person's `lift`. Making it writes the code that comes before the network, and `finish` the code after.

    Args:
        lanes: The processor.
        frontend: The model's.
        x, y, score: Lane u holds the point that row u of a `LayoutTable` names.
        weights: The table's, in the form that `lanes.mix` takes.
        lens: The scalars of a `Lens`.
        left: A flag, set for a left hand.
        min_score: A scalar, which is NaN for the default.
    """

    def __init__(
        self,
        lanes: Lanes,
        frontend: Frontend,
        x: ir.Value,
        y: ir.Value,
        score: ir.Value,
        weights: Any,
        lens: Sequence[ir.Value],
        left: ir.Value,
        min_score: ir.Value,
    ) -> None:
        xp = self._xp = LaneOperations(lanes, frontend.skeleton.joints, frontend.table_rows)
        chosen = Traced(xp, min_score)
        pairs = zip(geometry.Thresholds.cut_at(chosen), frontend.thresholds(None), strict=True)
        self.thresholds = geometry.Thresholds(*(xp.where(chosen >= -np.inf, *pair) for pair in pairs))
        self.points = geometry.Keypoints(*(Traced(xp, values, xp.points) for values in (x, y, score)))
        self.prepared = geometry.prepare(
            self.points,
            weights,
            Lens(*(Traced(xp, number) for number in lens)),
            Traced(xp, left),
            self.thresholds,
            frontend.skeleton,
            frontend.normalisation,
            frontend.prior,
            xp,
        )
        self.inputs = (self.prepared.input_x.value, self.prepared.input_y.value)
        """The network's x and y, with a lane for each joint."""

    def finish(self, x: ir.Value, y: ir.Value, z: ir.Value, max_misfit: ir.Value | None = None) -> geometry.Finished:
        """The results as LLVM values, from the network's output."""
        xp = self._xp
        limit = geometry.MAX_MISFIT if max_misfit is None else Traced(xp, max_misfit)
        finished = geometry.finish(self.prepared, [Traced(xp, axis, xp.joints) for axis in (x, y, z)], limit, xp)
        return map_leaves(lambda traced: traced.value, finished)


@dataclass(eq=False)
class Traced:
    """A number or a mask. Each operator writes its instruction."""

    xp: "LaneOperations"
    value: ir.Value
    count: int | None = None
    """Of its lanes. None for a per-person value."""

    def _arithmetic(self, instruction: str, first: Any, second: Any) -> "Traced":
        write = getattr(self.xp.builder, instruction)
        return self.xp.elementwise(lambda a, b: write(a, b, flags=MAY_FUSE), first, second)

    def _compare(self, relation: str, other: Any) -> "Traced":
        return self.xp.elementwise(lambda a, b: self.xp.builder.fcmp_ordered(relation, a, b), self, other)

    def __add__(self, other: Any) -> "Traced":
        return self._arithmetic("fadd", self, other)

    def __mul__(self, other: Any) -> "Traced":
        return self._arithmetic("fmul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Traced":
        return self._arithmetic("fsub", self, other)

    def __rsub__(self, other: Any) -> "Traced":
        return self._arithmetic("fsub", other, self)

    def __truediv__(self, other: Any) -> "Traced":
        return self._arithmetic("fdiv", self, other)

    def __rtruediv__(self, other: Any) -> "Traced":
        return self._arithmetic("fdiv", other, self)

    def __neg__(self) -> "Traced":
        return self * -1

    def __abs__(self) -> "Traced":
        return self.xp.intrinsic("fabs", self)

    def __lt__(self, other: Any) -> "Traced":
        return self._compare("<", other)

    def __le__(self, other: Any) -> "Traced":
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> "Traced":
        return self._compare(">", other)

    def __ge__(self, other: Any) -> "Traced":
        return self._compare(">=", other)

    def __eq__(self, other: Any) -> "Traced":  # type: ignore[override]
        return self._compare("==", other)

    def __and__(self, other: "Traced") -> "Traced":
        return self.xp.elementwise(self.xp.builder.and_, self, other)

    def __or__(self, other: "Traced") -> "Traced":
        return self.xp.elementwise(self.xp.builder.or_, self, other)

    def __invert__(self) -> "Traced":
        return self.xp.elementwise(self.xp.builder.not_, self)

    def __bool__(self) -> bool:
        raise TypeError("the geometry may not branch on data")


class LaneOperations:
    """`pose.operations.Operations` on `Traced` values."""

    def __init__(self, lanes: Lanes, joints: int, points: int) -> None:
        self.lanes, self.builder, self.joints, self.points = lanes, lanes.builder, joints, points

    def elementwise(self, write: Callable[..., ir.Value], *operands: Traced | float) -> Traced:
        """Bring constants and per-person values to the lanes of the other operands, and write one instruction."""
        traced = [each if isinstance(each, Traced) else Traced(self, FLOAT(float(each))) for each in operands]
        count = next((each.count for each in traced if each.count), None)
        values = [self.lanes.spread(each.value, count) if count and not each.count else each.value for each in traced]
        return Traced(self, write(*values), count)

    def intrinsic(self, name: str, x: Traced) -> Traced:
        kind = x.value.type
        suffix = f"v{kind.count}f32" if isinstance(kind, ir.VectorType) else "f32"
        return Traced(self, self.builder.intrinsic(f"llvm.{name}.{suffix}", kind, x.value), x.count)

    def where(self, mask: Traced, chosen: Traced | float, otherwise: Traced | float) -> Traced:
        return self.elementwise(self.builder.select, mask, chosen, otherwise)

    def number(self, mask: Traced) -> Traced:
        return self.where(mask, 1.0, 0.0)

    def sqrt(self, x: Traced) -> Traced:
        return self.intrinsic("sqrt", x)

    def at_least(self, x: Traced, floor: float) -> Traced:
        return self.where(x < floor, floor, x)

    def total(self, x: Traced) -> Traced:
        assert x.count is not None
        return Traced(self, self.lanes.total(x.value, x.count))

    def per_joint(self, values: Sequence[float]) -> Traced:
        return Traced(self, self.lanes.constant(np.array(values, np.float32)), self.joints)

    def take(self, x: Traced, joints: Sequence[int]) -> Traced:
        return Traced(self, self.lanes.shuffle(x.value, joints), self.joints)

    def mix(self, x: Traced, weights: Any) -> Traced:
        return Traced(self, self.lanes.mix(x.value, weights, squared=False), self.joints)

    def concentration(self, weights: Any) -> Traced:
        ones = self.lanes.spread(FLOAT(1), self.points)
        return Traced(self, self.lanes.mix(ones, weights, squared=True), self.joints)

    def transform(self, x: Traced, matrix: np.ndarray) -> Traced:
        terms = [self.take(x, [joint] * self.joints) * self.per_joint(row) for joint, row in enumerate(matrix)]
        return sum(terms[1:], terms[0])

    def repeat(self, times: int, step: Callable[..., tuple], values: tuple) -> tuple:
        def traced(raw: Sequence[ir.Value]) -> tuple:
            return tuple(Traced(self, value, like.count) for value, like in zip(raw, values, strict=True))

        def write_step(_: ir.Value, carried: list[ir.Value]) -> list[ir.Value]:
            return [result.value for result in step(*traced(carried))]

        return traced(self.builder.accumulate(times, [each.value for each in values], write_step))

    def only_if(self, needed: Traced, change: Callable[..., tuple], values: tuple) -> tuple:
        skipped_from = self.builder.block
        with self.builder.if_then(needed.value):
            changed = change(*values)
            changed_in = self.builder.block
        results = []
        for before, after in zip(values, changed, strict=True):
            either = self.builder.phi(before.value.type)
            either.add_incoming(before.value, skipped_from)
            either.add_incoming(after.value, changed_in)
            results.append(Traced(self, either, before.count))
        return tuple(results)


def leaves(tree: Any) -> list[Any]:
    """The values in a nest of tuples, in order."""
    return [leaf for branch in tree for leaf in leaves(branch)] if isinstance(tree, tuple) else [tree]


def map_leaves(change: Callable[[Any], Any], tree: Any) -> Any:
    """The same nest of tuples and named tuples, with each value in it changed."""
    if not isinstance(tree, tuple):
        return change(tree)
    branches = [map_leaves(change, branch) for branch in tree]
    return type(tree)(*branches) if hasattr(tree, "_fields") else tuple(branches)
