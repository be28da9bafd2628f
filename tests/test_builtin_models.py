"""The shipped weights, against real poses that they were not trained on."""

import numpy as np
import pytest
from helpers import shared

from benchmarks.accuracy import results_by_case
from graformer_deploy import Lifter
from graformer_deploy.pose.skeleton import HAND21
from graformer_deploy.pose.synthetic.hands import generate_hands


def test_body(lifter):
    results = results_by_case(lifter, shared("data/body_val.npz"))
    assert results["as filmed"].mpjpe_mm <= 40
    assert max(results["1920x1080"].mpjpe_mm, results["portrait"].mpjpe_mm) <= 1.1 * results["as filmed"].mpjpe_mm


def test_body_small():
    assert results_by_case(Lifter.load("body-small"), shared("data/body_val.npz"))["as filmed"].mpjpe_mm <= 48


def test_hand(hand_lifter):
    assert results_by_case(hand_lifter, shared("data/hands.npz"))["any direction"].mpjpe_mm <= 20


def test_generated_hands_are_the_size_of_real_ones():
    def bones_m(poses):
        return np.array([np.linalg.norm(poses[:, a] - poses[:, b], axis=1).mean() for a, b in HAND21.bones])

    real = np.load(shared("data/hands.npz"))["positions_m"]
    assert bones_m(generate_hands(500, np.random.default_rng(0))) == pytest.approx(bones_m(real), abs=0.01)
