import numpy as np
from helpers import random_checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.export.onnx import network_graph
from graformer_deploy.model.fold import fold
from graformer_deploy.model.graph import chebyshev_basis
from graformer_deploy.pose.metrics import aligned_errors_mm, auc, joint_errors_mm, pck, root_relative
from graformer_deploy.pose.skeleton import BODY16, parse_skeleton
from graformer_deploy.pose.synthetic.rotations import any_rotation
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
from graformer_deploy.runtime.onnxruntime import OnnxRunner

seeds = st.integers(0, 2**16)
configs = st.builds(
    ModelConfig,
    blocks=st.integers(1, 2),
    width=st.sampled_from([16, 24, 40]),
    heads=st.sampled_from([1, 2, 4]),
    convolution=st.sampled_from(["chebyshev", "semantic"]),
    order=st.integers(1, 3),
    laplacian=st.sampled_from(["random-walk", "symmetric"]),
    ablation=st.sampled_from(["none", "T", "C", "M", "AT", "AM"]),
    joint_bias=st.booleans(),
)


@st.composite
def skeletons(draw):
    joints = draw(st.integers(2, 24))
    return parse_skeleton(",".join(f"{draw(st.integers(0, joint - 1))}-{joint}" for joint in range(1, joints)))


def inputs_for(skeleton, seed, batch=5):
    return np.random.default_rng(seed).normal(0, 0.5, (batch, skeleton.joints, 2)).astype(np.float32)


@given(configs, skeletons(), seeds)
def test_folded_equals_unfolded(config, skeleton, seed):
    network, x = random_checkpoint(config, skeleton, seed).network, inputs_for(skeleton, seed)
    np.testing.assert_allclose(fold(network).run(x), root_relative(network.run(x)), rtol=0, atol=2e-5)


@settings(max_examples=4)
@given(configs, skeletons(), seeds)
def test_onnx_equals_folded(config, skeleton, seed):
    folded = fold(random_checkpoint(config, skeleton, seed).network)
    runner = OnnxRunner(network_graph(folded).SerializeToString())
    for batch in (1, 9):
        x = inputs_for(skeleton, seed, batch)
        np.testing.assert_allclose(runner.run(x), folded.run(x), rtol=0, atol=1e-5)


@settings(max_examples=20)
@given(batch=st.integers(1, 200), seed=seeds)
def test_a_pose_does_not_depend_on_its_batch(lifter, batch, seed):
    x = synthetic_inputs(lifter.frontend, batch, seed)
    place = seed % batch
    np.testing.assert_allclose(lifter.run(x)[place], lifter.run(x[place : place + 1])[0], rtol=0, atol=1e-5)


@given(seeds)
def test_procrustes_undoes_a_similarity_but_not_a_mirror(seed):
    rng = np.random.default_rng(seed)
    true = rng.normal(0, 0.3, (3, 16, 3))
    assert aligned_errors_mm(1.7 * true @ any_rotation(3, rng) + 2, true).max() < 1e-6
    assert aligned_errors_mm(true * [-1, 1, 1], true).mean() > 50


def test_procrustes_of_a_mirror_image_by_hand():
    """No turn helps, and the least-squares scale is (9 + 4 - 1) / (9 + 4 + 1)."""
    half = np.diag([0.3, 0.2, 0.1])
    true = np.concatenate([half, -half])[None]
    np.testing.assert_allclose(aligned_errors_mm(true * [1, 1, -1], true), [[300 / 7, 200 / 7, 1300 / 7] * 2])


def test_metrics_by_hand():
    true, predicted = np.zeros((1, 4, 3)), np.array([[[1, 0, 0], [1, 0.03, 0.04], [1, 0.1025, 0], [1.2, 0, 0]]])
    np.testing.assert_allclose(joint_errors_mm(predicted, true), [[0, 50, 102.5, 200]])
    errors = np.array([1, 51, 102.5, 200])
    assert pck(errors) == 75
    assert np.isclose(auc(errors), 100 * (30 + 20 + 10) / (4 * 31))


def test_the_symmetric_laplacian_spans_minus_one_to_one():
    laplacian = chebyshev_basis(BODY16, ModelConfig(laplacian="symmetric"))[1]
    np.testing.assert_allclose(laplacian, laplacian.T)
    np.testing.assert_allclose(np.linalg.eigvalsh(laplacian)[[0, -1]], [-1, 1])
