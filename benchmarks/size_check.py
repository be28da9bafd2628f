"""How often the check of the image size refuses the true size, and catches its width and height exchanged.

python benchmarks/size_check.py FOLDER [MODEL]

FOLDER holds npz files of real detections, each with `keypoints_px`, `scores`, `layout` and `image_size`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graformer_deploy import InputError, Lifter
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.infer import infer
from graformer_deploy.formats.readers.rows import Rows

STRETCHES = (8, 16, 32, 64)  # frames; a stream is judged on so many


def forms(clip: dict[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    for unit, points in (("fractions", clip["keypoints_px"] / clip["image_size"]), ("pixels", clip["keypoints_px"])):
        yield f"{unit} with scores", np.dstack([points, clip["scores"]])
        yield f"{unit} alone", points


def is_refused(lifter: Lifter, values: np.ndarray, layout: str, size: np.ndarray) -> bool:
    hints = Hints(layout, tuple(size.tolist()), axes="xy")
    try:
        with np.errstate(all="ignore"):
            infer(Rows("NumPy", values.astype(np.float32)), hints, lifter.frontend.skeleton, lifter.lift_people)
    except InputError:
        return True
    return False


def main(folder: str, model: str = "body") -> None:
    lifter = Lifter.load(model, threads=1)
    outcomes: dict[str, list[tuple[str, bool, bool]]] = {}
    for path in sorted(Path(folder).glob("*.npz")):
        clip = dict(np.load(path))
        layout, size = str(clip["layout"]), clip["image_size"]
        for form, values in forms(clip):
            parts = [("whole clips", values)]
            parts += [("stretches", values[at : at + n]) for n in STRETCHES for at in range(0, len(values) - n, 32)]
            for extent, part in parts:
                if np.isfinite(part).any():
                    refusals = (is_refused(lifter, part, layout, given) for given in (size, size[::-1]))
                    outcomes.setdefault(f"{extent}, {form}", []).append((path.stem, next(refusals), next(refusals)))
    for name, rows in sorted(outcomes.items(), reverse=True):
        wrongly_refused, caught = [clip for clip, refused, _ in rows if refused], sum(row[2] for row in rows)
        print(f"{name:36} caught {caught:3} of {len(rows):3}; false refusals {len(wrongly_refused)}", *wrongly_refused)


if __name__ == "__main__":
    main(*sys.argv[1:])
