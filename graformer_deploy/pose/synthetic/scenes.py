"""Generated people and network inputs, for those who need no more than a count and a seed."""

import numpy as np

from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.pose.synthetic.filming import film, usual_positions
from graformer_deploy.pose.synthetic.slices import sample_slices


def synthetic_poses(skeleton: Skeleton, count: int, seed: int = 0) -> People:
    """Exact 2D and 3D pairs from the usual viewpoints."""
    return film(usual_positions(skeleton, count, np.random.default_rng(seed)), skeleton)


def synthetic_inputs(frontend: Frontend, count: int, seed: int = 0) -> np.ndarray:
    """Network inputs (count, J, 2) as they come in use, with every evaluation slice among them."""
    return sample_slices(frontend, count, seed).inputs
