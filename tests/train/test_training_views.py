"""The people and cameras that training draws, held to what docs/models.md says of them."""

import numpy as np
import pytest
import torch
from graformer_train import bodies, conventions, grips
from graformer_train.cameras import upright_cameras
from graformer_train.draws import Draws
from graformer_train.loaders import ViewLoader

from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.bodies import generate_bodies

COUNT = 2000
HIPS, SHOULDERS, WRISTS, SPINE = [1, 4], [10, 13], [12, 15], 7


@pytest.fixture(scope="module")
def poses():
    in_h36m_order = generate_bodies(COUNT, np.random.default_rng(0))
    return torch.tensor(np.delete(in_h36m_order, 9, axis=1)).float()


@pytest.fixture
def draws():
    return Draws(COUNT, seed=0, device=torch.device("cpu"))


def length_mm(poses, first, second):
    return 1000 * (poses[:, first] - poses[:, second]).norm(dim=-1)


def test_cameras_are_upright_and_reach_further_above_people_than_below():
    axes = upright_cameras(Draws(20_000, seed=0, device=torch.device("cpu"))).numpy()
    np.testing.assert_allclose(np.linalg.det(axes), 1, atol=1e-5)  # no mirror
    _, down, forward = axes.swapaxes(0, 1)
    assert np.median(down[:, 2]) < -0.9  # the world's z is up
    above_deg = np.degrees(np.arcsin(-forward[:, 2]))  # a camera above someone looks down
    np.testing.assert_allclose(np.percentile(above_deg, [0.1, 99.9]), [-35, 65], atol=3)
    assert 0 < np.median(above_deg) < 15


def test_detected_people_have_a_detectors_proportions(poses, draws):
    """The ranges are of real detections, triangulated and scaled to a leg and trunk of 1,350 mm."""
    detected = conventions.as_detected(poses, BODY16, draws)
    measured_mm = {(1, 4): (200, 245), (1, 2): (400, 430), (2, 3): (390, 420), (0, 8): (510, 550), (11, 12): (230, 285)}
    for (first, second), (shortest, longest) in measured_mm.items():
        assert shortest < length_mm(detected, first, second).median() < longest, (first, second)
    for middle, pair in ((0, HIPS), (8, SHOULDERS)):
        np.testing.assert_allclose(detected[:, middle], detected[:, pair].mean(dim=1), atol=1e-5)


def test_a_missing_spine_tells_the_network_of_a_detector(poses):
    norm = Normalisation("person", 1.0, two_conventions=True)
    views = ViewLoader(poses, BODY16, norm, 1, 0).sample(COUNT, 0)
    has_the_rest = views.seen[:, np.arange(16) != SPINE].all(dim=1)
    thorax_offset_m = (views.targets[:, 8] - views.targets[:, SHOULDERS].mean(dim=1)).norm(dim=1)
    is_detectors = thorax_offset_m < 1e-4
    assert 0.3 < is_detectors[has_the_rest].float().mean() < 0.6
    assert not views.seen[is_detectors, SPINE].any()
    assert views.seen[has_the_rest & ~is_detectors, SPINE].float().mean() > 0.97


def test_new_postures_keep_their_bones(poses, draws):
    reposed = grips.join_hands(bodies.repose(poses, poses, BODY16, draws), BODY16, draws)
    for joint, parent in BODY16.bones:
        after = length_mm(reposed, joint, parent)
        own, mirrored = length_mm(poses, joint, parent), length_mm(poses, BODY16.mirror[joint], BODY16.mirror[parent])
        assert torch.minimum((after - own).abs(), (after - mirrored).abs()).max() < 0.1, joint


def test_some_people_join_their_hands(poses, draws):
    joined = grips.join_hands(poses, BODY16, draws)
    changed = (joined - poses + poses[:, :1])[:, WRISTS].abs().amax(dim=(1, 2)) > 1e-3
    assert 0.05 < changed.float().mean() < 0.12
    assert length_mm(joined[changed], *WRISTS).quantile(0.9) < 180
