"""Data sets in the layouts that their publishers use."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np

from graformer_deploy.errors import InputError, naming, parsing
from graformer_deploy.formats.bvh_reader import is_bvh
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.pose_files import read_poses
from graformer_deploy.pose.examples import labels_for
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY20, HAND21, Skeleton
from graformer_deploy.pose.synthetic.hands import generate_hands
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_train.datasets import h36m, hands, mpi3dhp, public_motion

Split = Literal["train", "test"]

_READERS: dict[str, Callable[[Path, Split, Skeleton], People]] = {
    "h36m": lambda path, split, _: h36m.read(path, split, "gt"),
    "h36m-cpn": lambda path, split, _: h36m.read(path, split, "cpn_ft_h36m_dbb"),
    "3dhp": lambda path, split, _: mpi3dhp.read(path, split),
    "obman": lambda path, split, _: hands.read_obman(path, split),
    "fhad": lambda path, split, _: hands.read_fhad(path, split),
    "ganerated": lambda path, split, _: hands.read_ganerated(path, split),
    "public-motion": lambda path, split, skeleton: public_motion.read(path, split, skeleton == BODY20),
}
_GENERATED_TRAIN, _GENERATED_TEST = 500_000, 5_000


def read_dataset(name: str, path: Path | None, split: Split, skeleton: Skeleton, hints: Hints | None = None) -> People:
    """One split of a data set. A plain npz or BVH has no splits, is read whole, and alone takes `hints`."""
    if name != "npz" and hints not in (None, Hints()):
        raise InputError(f"the {name} data set has its own layout, cameras and sides; those flags are for plain files")
    if name == "generated-hands":
        if split == "test":
            return synthetic_poses(HAND21, _GENERATED_TEST, seed=1)
        generated = generate_hands(_GENERATED_TRAIN, np.random.default_rng(0)).astype(np.float32)
        return People("generated hands", positions_m=generated, side=np.full(_GENERATED_TRAIN, "right"))
    if name != "npz" and name not in _READERS:
        raise InputError(f"there is no data set {name!r}; expected one of: npz, {', '.join(_READERS)}, generated-hands")
    if path is None:
        raise InputError(f"the {name} data set needs its {'file' if name == 'npz' else 'directory'}; add --data PATH")
    if name == "npz":
        if path.is_dir() and not is_bvh(path):
            names = "|".join(_READERS)
            raise InputError(f"{path} is a directory with no BVH files; name the data set in it with --dataset {names}")
        return read_poses(path, skeleton, hints)
    with naming(path):
        with parsing("it is not laid out as its publisher lays it out", KeyError, ValueError, IndexError):
            poses = _READERS[name](path, split, skeleton)
        if not np.isfinite(labels_for(poses, skeleton)).all():
            raise InputError("its 3D joints hold NaN or infinity")
        return poses
