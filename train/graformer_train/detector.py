"""What a 2D detector makes of exact points: its errors, its weak guesses, and what it leaves out."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from graformer_deploy.pose.skeleton import FOOT_JOINTS, Skeleton
from graformer_train.draws import Draws

# In units of the pose's size, which for a person 5 m from Human3.6M's cameras is about 105 px.
_MAX_NOISE = 0.07
_MAX_GUESS_ERROR = 0.2

_CONFUSED_SHARE = 0.03  # of faulty views, for each pair of limbs
_LOST_SHARE = 0.05
_OCCLUDED_SHARE = 0.35  # may lose an arm that is behind the body
_FACELESS_SHARE = 0.06
_FOOTLESS_SHARE = 0.4  # of views: many detectors have no points on the feet

_LIMB_PARTS = ("knee", "ankle", "heel", "toe", "elbow", "wrist", "_2", "_3", "_4")

# How bodies are framed: the share of views, and the parts that go out of view there, besides those of earlier rows.
_FRAMINGS = [
    (0.015, ("ankle",)),
    (0.05, ("knee",)),  # from the hips up
    (0.06, ("hip", "pelvis")),  # from the waist up
    (0.015, ("spine",)),
    (0.03, ("wrist",)),
    (0.02, ("elbow",)),  # head and shoulders
]
_HIPS_UP = 1


class Detector:
    """The faults of a detector that gives these named points for a skeleton. Points are (B, K, 2)."""

    def __init__(self, point_names: tuple[str, ...], skeleton: Skeleton, draws: Draws) -> None:
        self._names, self._draws = point_names, draws
        self._beyond = draws.constant(_points_beyond(point_names, skeleton))
        self._limbs = self._among(_LIMB_PARTS)
        if not self._limbs.any():  # names that say nothing: any point but the root may be on a limb
            self._limbs[1:] = True

    def errors(self, depths: Tensor) -> Tensor:
        """Where the detector puts each point, from its true place. `depths` (B, K) are from the pose's centre."""
        draws, points = self._draws, len(self._names)
        level = draws.uniform(0, _MAX_NOISE, 1)
        uneven = draws.chance(0.4, 1) * draws.normal(-0.15, 0.45, points)
        stray = draws.chance(0.01, points)
        noise = draws.normal(0, 1, points, 2) * (level * uneven.exp() * torch.where(stray, 4, 1))[..., None]

        # A limb behind the body is guessed, and the joints beyond a guessed one move with it.
        guessed = draws.chance(0.25, 1) & self._limbs & (draws.uniform(0, 1, points) < 0.1 + 0.4 * (depths > 0))
        slips = draws.normal(0, 1, points, 2) * (guessed * draws.uniform(0.03, _MAX_GUESS_ERROR, 1))[..., None]
        return noise + self._beyond.T @ slips

    def confuse_sides(self, points: Tensor) -> Tensor:
        """Exchange some left and right legs or arms, from one of their joints on, or put both on one."""
        draws = self._draws
        other = {"left": "right", "right": "left"}
        split = (name.partition("_") for name in self._names)
        twins = [f"{other.get(side)}_{part}" for side, _, part in split]
        twinned = points[:, [self._names.index(twin) if twin in self._names else n for n, twin in enumerate(twins)]]
        is_left = draws.constant([name.startswith("left_") for name in self._names]).bool()
        for upper, lower in (("knee", "ankle"), ("elbow", "wrist")):
            starts = torch.where(draws.chance(0.6, 1), self._among((upper,)), self._among((lower,)))
            moving = draws.chance(0.4, 1) | (is_left == draws.chance(0.5, 1))
            moved = draws.chance(_CONFUSED_SHARE, 1) & moving & (starts.float() @ self._beyond > 0)
            points = torch.where(moved[..., None], twinned, points)
        return points

    def misplace(self, points: Tensor) -> Tensor:
        """Put a few limb points anywhere on the person, as a detector may with those that it scores low."""
        draws, count = self._draws, len(self._names)
        lost = draws.chance(_LOST_SHARE, 1) & draws.chance(0.2, count) & self._limbs
        anywhere = torch.lerp(
            points.amin(dim=1, keepdim=True), points.amax(dim=1, keepdim=True), draws.uniform(0, 1, count, 2)
        )
        return torch.where(lost[..., None], anywhere, points)

    def footless(self) -> Tensor:
        """The heels and toes (B, K) of views whose detector has none."""
        return self._draws.chance(_FOOTLESS_SHARE, 1) & self._among(FOOT_JOINTS)

    def hidden(self, depths: Tensor) -> Tensor:
        """Points (B, K) that are left out: single limb joints, limbs from a joint on, the face, and points anywhere."""
        draws, points = self._draws, len(self._names)
        single = draws.chance(0.45, 1) & draws.chance(0.22, points) & self._limbs
        starts = draws.chance(0.15, 1) & draws.chance(0.15, points) & self._limbs
        starts |= (
            draws.chance(_OCCLUDED_SHARE, 1) & (depths > draws.uniform(0.1, 0.8, points)) & self._among(("elbow",))
        )
        starts[:, 0] = False  # a hand's wrist would take all the rest with it
        whole = starts.float() @ self._beyond > 0
        anywhere = draws.chance(0.08, 1) & draws.chance(0.12, points)
        sparse = draws.chance(0.005, 1) & draws.chance(0.55, points)
        faceless = draws.chance(_FACELESS_SHARE, 1) & self._among(("nose", "eye", "ear"))
        return single | whole | anywhere | sparse | faceless

    def past_an_edge(self, points: Tensor) -> Tensor:
        """Points (B, K) beyond one edge of the frame, which is usually the bottom one."""
        draws = self._draws
        any_way = normalize(draws.normal(0, 1, 2), dim=-1)
        outward = torch.where(draws.chance(0.7, 1), draws.constant([0, 1]), any_way)
        reach = (points * outward[:, None]).sum(dim=-1)
        edge = torch.lerp(reach.amin(dim=1, keepdim=True), reach.amax(dim=1, keepdim=True), draws.uniform(0.15, 0.9, 1))
        return reach > edge

    def out_of_framing(self, framing: Tensor) -> Tensor:
        """A body's points (B, K) that each of `random_framings` leaves out."""
        gone = torch.stack([self._among(parts) for _, parts in _FRAMINGS]).cumsum(dim=0) > 0
        feet = self._among(("ankle",)).float() @ self._beyond > 0
        whole_body = torch.zeros_like(gone[:1])
        return torch.cat([gone | feet, whole_body])[framing]

    def _among(self, endings: tuple[str, ...]) -> Tensor:
        return self._draws.constant([name.endswith(endings) for name in self._names]).bool()


def random_framings(draws: Draws) -> tuple[Tensor, Tensor]:
    """Each body's framing (B,), and whether it shows no more than from the hips up (B, 1)."""
    shares = draws.constant([share for share, _ in _FRAMINGS])
    framing = torch.searchsorted(shares.cumsum(dim=0), draws.uniform(0, 1))
    return framing, ((framing >= _HIPS_UP) & (framing < len(_FRAMINGS)))[:, None]


def _points_beyond(point_names: tuple[str, ...], skeleton: Skeleton) -> np.ndarray:
    """(K, K), whose row for a point marks it and the points that hang from it in the skeleton."""
    beyond = np.eye(len(point_names))
    for joint, parent in reversed(skeleton.bones):
        lower, upper = skeleton.joint_names[joint], skeleton.joint_names[parent]
        if lower in point_names and upper in point_names:
            beyond[point_names.index(upper)] += beyond[point_names.index(lower)]
    return beyond
