"""The random cameras that training sees people through, held to what docs/models.md says of them."""

import numpy as np
import torch
from graformer_train.cameras import upright_cameras
from graformer_train.draws import Draws


def test_cameras_are_upright_and_reach_further_above_people_than_below():
    axes = upright_cameras(Draws(20_000, seed=0, device=torch.device("cpu"))).numpy()
    np.testing.assert_allclose(np.linalg.det(axes), 1, atol=1e-5)  # no mirror
    _, down, forward = axes.swapaxes(0, 1)
    assert np.median(down[:, 2]) < -0.9  # the world's z is up
    above_deg = np.degrees(np.arcsin(-forward[:, 2]))  # a camera above someone looks down
    np.testing.assert_allclose(np.percentile(above_deg, [0.1, 99.9]), [-35, 65], atol=3)
    assert 0 < np.median(above_deg) < 15
