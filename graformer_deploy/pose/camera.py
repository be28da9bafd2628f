"""The camera that saw the people."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graformer_deploy.errors import InputError
from graformer_deploy.pose.arguments import per_person


@dataclass(frozen=True)
class Camera:
    """A row for each person."""

    image_size: np.ndarray  # (N, 2)
    focal_px: np.ndarray | None = None  # (N,)

    @classmethod
    def of(cls, image_size: ArrayLike | None, focal_px: ArrayLike | None, count: int) -> "Camera | None":
        """The camera of `count` people, from values given once or for each. None if nothing is known."""
        if image_size is None:
            if focal_px is not None:
                raise InputError("a focal length needs the image size too, to place the camera's axis")
            return None
        focal = None if focal_px is None else per_person(focal_px, "focal_px", count)
        return cls(per_person(image_size, "image_size", count, 2), focal)

    @classmethod
    def join(cls, cameras: Sequence["Camera"]) -> "Camera":
        """The rows of several cameras, one after another."""
        focals = [camera.focal_px for camera in cameras if camera.focal_px is not None]
        sizes = np.concatenate([camera.image_size for camera in cameras])
        return cls(sizes, np.concatenate(focals) if len(focals) == len(cameras) else None)

    def __getitem__(self, rows: slice | np.ndarray) -> "Camera":
        return Camera(self.image_size[rows], None if self.focal_px is None else self.focal_px[rows])
