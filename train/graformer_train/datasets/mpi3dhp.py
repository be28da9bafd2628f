"""The MPI-INF-3DHP test set: `TS1` to `TS6`, each with an `annot_data.mat` in MATLAB's HDF5 form."""

from pathlib import Path

import h5py
import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_size
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.people import People, join

_H36M17 = [14, 8, 9, 10, 11, 12, 13, 15, 1, 16, 0, 5, 6, 7, 2, 3, 4]
_INDOORS, _OUTDOORS = ((2048, 2048), 1500.0), ((1920, 1080), 1684.0)  # the image size and the focal length
_SCENES = [("green screen", *_INDOORS)] * 2 + [("studio", *_INDOORS)] * 2 + [("outdoor", *_OUTDOORS)] * 2


def read(directory: Path, split: str) -> People:
    if split != "test":
        raise InputError("only MPI-INF-3DHP's test set is read; use it with `gfdeploy eval`")
    parts = []
    for number, (scene, image_size, focal_px) in enumerate(_SCENES, 1):
        if not (path := directory / f"TS{number}" / "annot_data.mat").exists():
            continue
        with h5py.File(path) as file:
            # univ_annot3 is each pose at one standard size, which is what the data set's own scripts score against.
            arrays = [file[name] for name in ("valid_frame", "annot2", "univ_annot3")]
            check_size(path, sum(array.nbytes for array in arrays))
            flags, pixels, positions_mm = (array[()] for array in arrays)
        valid = flags.ravel() > 0
        count = int(valid.sum())
        parts.append(
            People(
                "",
                keypoints_px=pixels.reshape(len(valid), 17, 2)[valid][:, _H36M17],
                layout="h36m17",
                positions_m=positions_mm.reshape(len(valid), 17, 3)[valid][:, _H36M17] / 1000,
                camera=Camera.of(image_size, focal_px, count),
                groups=np.full(count, scene),
            )
        )
    return join("MPI-INF-3DHP (TS1/annot_data.mat and so on)", parts)
