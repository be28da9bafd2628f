"""Training pairs from 3D motion alone: each pose as a random camera and detector would hand it to `lift`."""

from typing import NamedTuple

import torch
from torch import Tensor

from graformer_deploy.pose.geometry import Normalisation, gather_joints, normalised_view
from graformer_deploy.pose.layouts import LAYOUTS, layout_matrix
from graformer_deploy.pose.skeleton import H36M17, Skeleton
from graformer_train import cameras, conventions, grips
from graformer_train.anatomy import torso_axes
from graformer_train.detector import Detector, random_framings
from graformer_train.draws import Draws

_CLEAN_SHARE = 0.27
_CUT_SHARE = 0.06  # of views, where an edge of the frame crosses the pose
_DETECTED_SHARE, _DETECTED_SHARE_CLOSE = 0.5, 0.75  # of bodies, which have a detector's joints and not markers'
_OVERHEAD_SHARE = 0.4  # of people who lie or lean far over
_NUDGE = 0.02  # of the pose's size: 2 px for a person 5 m from Human3.6M's cameras


class Batch(NamedTuple):
    inputs: Tensor  # (B, J, 2)
    targets: Tensor  # (B, J, 3), from the root
    seen: Tensor | None = None
    """(B, J). None of a pose's joints are seen if `lift` would refuse it."""
    nudged: Tensor | None = None
    """The inputs again, after the points have moved by a pixel or two."""

    def take(self, rows: slice | Tensor) -> "Batch":
        return Batch._make(None if values is None else values[rows] for values in self)


class _Shots(NamedTuple):
    """How each pose is filmed."""

    axes: Tensor  # (B, 3, 3)
    aim: Tensor  # (B, 1, 3)
    nearness: Tensor  # (B, 1)
    close: Tensor  # (B, 1)
    framing: Tensor  # (B,)


def random_views(poses: Tensor, skeleton: Skeleton, norm: Normalisation, draws: Draws) -> Batch:
    """A view of each pose (B, J, 3). Poses are in world axes with z up, or for hands in the palm's axes."""
    shots = _random_shots(poses, skeleton, draws)
    if skeleton.has_body:
        by_detector = draws.uniform(0, 1, 1) < torch.where(shots.close, _DETECTED_SHARE_CLOSE, _DETECTED_SHARE)
        detected, marked = (
            conventions.as_detected(poses, skeleton, draws),
            conventions.as_markers(poses, skeleton, draws),
        )
        poses = grips.join_hands(torch.where(by_detector[..., None], detected, marked), skeleton, draws)
    centred = poses - poses.mean(dim=1, keepdim=True)
    size = centred.square().sum(dim=-1, keepdim=True).mean(dim=1, keepdim=True).sqrt()
    faulty = ~draws.chance(_CLEAN_SHARE, 1)
    cut = draws.chance(_CUT_SHARE, 1)
    # A detector errs by a share of its crop, which holds less of someone who is close.
    error_scale = (shots.nearness * torch.where(shots.close, 0.5, 1))[..., None]

    def detect(points: Tensor, names: tuple[str, ...], confuses: bool) -> tuple[Tensor, Tensor, Tensor]:
        detector = Detector(names, skeleton, draws)
        offsets = (points - shots.aim) / size
        projected, in_front = cameras.project(offsets, shots.axes, shots.nearness)
        depths = (offsets * shots.axes[:, None, 2]).sum(dim=-1)
        placed = detector.misplace(detector.confuse_sides(projected)) if confuses else projected
        detected = torch.where(faulty[..., None], placed + detector.errors(depths) * error_scale, projected)
        nudged = detected + draws.normal(0, _NUDGE, len(names), 2) * error_scale
        missing = (detector.hidden(depths) & faulty) | (detector.past_an_edge(projected) & cut)
        if not skeleton.is_hand:
            missing |= detector.out_of_framing(shots.framing) | detector.footless()
        present = in_front & ~missing
        matrix = draws.constant(layout_matrix(names, skeleton))
        joints, has_joint = gather_joints(detected, present, matrix, torch)
        return joints, gather_joints(nudged, present, matrix, torch)[0], has_joint

    joints, nudged, has_joint = detect(poses, skeleton.joint_names, confuses=False)
    if skeleton.has_body:
        added = [name for name in skeleton.joint_names if name not in H36M17.joint_names]  # such as heels and toes
        names = tuple(dict.fromkeys([*LAYOUTS["coco17"], *added]))
        points = conventions.detector_points(poses, skeleton, names, draws)
        detector_joints, detector_nudged, detector_has_joint = detect(points, names, confuses=True)
        detector_has_joint[:, skeleton.joint_names.index("spine")] &= not norm.two_conventions
        joints = torch.where(by_detector[..., None], detector_joints, joints)
        nudged = torch.where(by_detector[..., None], detector_nudged, nudged)
        has_joint = torch.where(by_detector, detector_has_joint, has_joint)

    view = normalised_view(joints, has_joint, skeleton, norm, torch)
    targets = (poses - poses[:, :1]) @ (view.rotation @ shots.axes).mT
    nudged_view = normalised_view(nudged, has_joint, skeleton, norm, torch)
    return Batch(view.inputs, targets, has_joint & view.valid[:, None], nudged_view.inputs)


def _random_shots(poses: Tensor, skeleton: Skeleton, draws: Draws) -> _Shots:
    framing, waist_up = random_framings(draws)
    aim = poses.mean(dim=1, keepdim=True)
    axes = cameras.hand_cameras(draws) if skeleton.is_hand else cameras.upright_cameras(draws)
    close = overhead = torch.zeros_like(waist_up)
    if skeleton.has_body:
        close = waist_up & draws.chance(0.4, 1)
        aim = torch.where(close[..., None], poses[:, skeleton.joint_names.index("thorax"), None], aim)
        _, spine, facing = torso_axes(poses, skeleton).unbind(dim=1)
        overhead = (spine[:, 2:].abs() < 0.4) & draws.chance(_OVERHEAD_SHARE, 1)
        axes = torch.where(overhead[..., None], cameras.overhead_cameras(draws), axes)
        axes = torch.where((close & draws.chance(0.7, 1))[..., None], cameras.webcams(facing, draws), axes)
    nearness = cameras.random_nearness(close, draws)
    wide_angle = (draws.chance(0.04, 1) | (overhead & draws.chance(0.4, 1))) & ~close
    nearness = torch.where(wide_angle, draws.uniform(0.2, 0.4, 1), nearness)
    return _Shots(axes, aim, nearness, close, framing)
