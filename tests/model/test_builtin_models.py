"""The shipped weights, against real poses that they were not trained on."""

import numpy as np
import pytest
from helpers import shared

from benchmarks.accuracy import results_by_case, take_errors_mm
from graformer_deploy import Lifter
from graformer_deploy.pose.skeleton import HAND21
from graformer_deploy.pose.synthetic.hands import generate_hands


@pytest.mark.parametrize(
    ("model", "limits_mm"),
    [("body", (37.3, 65.8, 90, 60)), ("body-small", (40.6, 68.7, 90, 68)), ("body-feet", (41, 69, 90, 69))],
    ids=str,
)
def test_bodies(model, limits_mm):
    lifter = Lifter.load(model)
    results = results_by_case(lifter, shared("data/body_val.npz"))
    cases = ("as filmed", "5 px of noise, two limb joints missing", "waist up", "head, shoulders and elbows")
    for case, limit_mm in zip(cases, limits_mm, strict=True):
        assert results[case].mpjpe_mm <= limit_mm, case
        assert results[case].lifted > 0.98, case
    assert results["waist up"].guessed_bones > 0.95
    assert max(results["1920x1080"].mpjpe_mm, results["portrait"].mpjpe_mm) <= 1.1 * results["as filmed"].mpjpe_mm
    assert results_by_case(lifter, shared("data/clips/desk.npz"))["desk"].lifted >= 0.95
    assert results_by_case(lifter, shared("data/clips/lab_camera1.npz"))["lab_camera1"].mpjpe_mm <= 95


def test_body_feet_behind_real_detectors(feet_lifter):
    """Against `body` of version 0.2.0, take by take."""
    errors_mm = list(take_errors_mm(feet_lifter, shared("data/real")).values())
    assert np.mean(errors_mm) <= 97
    assert np.less(errors_mm, [154.5, 81.7, 151.1, 94.8, 63.4]).all()


def test_hand(hand_lifter):
    results = results_by_case(hand_lifter, shared("data/hands.npz"))
    assert results["any direction"].mpjpe_mm <= 14.5
    assert results["two fingers hidden"].mpjpe_mm <= 17.5
    assert results["two fingers hidden"].guessed_bones > 0.9


def test_generated_hands_are_the_size_of_real_ones():
    def bones_m(poses):
        return np.array([np.linalg.norm(poses[:, a] - poses[:, b], axis=1).mean() for a, b in HAND21.bones])

    real = np.load(shared("data/hands.npz"))["positions_m"]
    assert bones_m(generate_hands(500, np.random.default_rng(0))) == pytest.approx(bones_m(real), abs=0.01)
