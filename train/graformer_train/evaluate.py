"""Scores by action or scene, beside the paper's."""

import numpy as np
import torch

from graformer_deploy.metrics import joint_errors_mm
from graformer_deploy.model.network import GraFormer
from graformer_deploy.poses import Examples


def network_mpjpe_mm(network: GraFormer, examples: Examples) -> float:
    poses = examples.predict(network.eval().run)
    return float(joint_errors_mm(poses, examples.poses.positions_for(network.skeleton)).mean())
