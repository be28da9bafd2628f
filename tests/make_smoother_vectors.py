"""Rewrite tests/data/smoother_vectors.json, which holds the C++ smoother to the Python one.

python tests/make_smoother_vectors.py
"""

from pathlib import Path

import numpy as np
import orjson
from moving_figures import TWINS, noisy, running, seen_from, squats

from graformer_deploy import Smoother

PATH = Path(__file__).parent / "data" / "smoother_vectors.json"


def eventful_frames():
    """Uneven times, with a spike, a short and a long swap, gaps, a missing root, and a track that ends and returns."""
    times = np.cumsum([0] + [0.033, 0.05, 0.041] * 8 + [0.11] * 14 + [1.2, 0.033])
    poses, roots = seen_from(np.stack([squats(len(times), fps=15), running(len(times))], axis=1), tilt=20, heading=30)
    poses, roots = noisy(poses), roots + np.random.default_rng(0).normal(0, 0.03, roots.shape)
    poses[4, 0, 12] += [0.3, -0.2, 0.5]
    poses[7:9, 0] = poses[7:9, 0][:, TWINS]
    poses[11, 1, [2, 3, 5, 6]] = poses[11, 1, [5, 6, 2, 3]]
    poses[13:21, 1] = np.nan
    poses[26:, 0] = poses[26:, 0][:, TWINS]
    roots[[0, 5], 1] = np.nan
    for n, time_s in enumerate(times):
        rows = [1, 0] if n == 3 else [0] if n > 23 else [0, 1]
        yield {"time_s": time_s, "tracks": [10 * row for row in rows], "poses": poses[n, rows], "roots": roots[n, rows]}


def case(settings, frames, joints=slice(None)):
    smoother, results = Smoother(**settings), []
    for frame in frames:
        time_s = round(float(frame["time_s"]), 3)
        poses, roots = frame["poses"][:, joints].round(3), frame["roots"].round(3)
        out = smoother.update_with_roots(poses, roots, frame["tracks"], time_s)
        given = {"time_s": time_s, "tracks": frame["tracks"], "poses": poses.tolist(), "roots": roots.tolist()}
        results.append(
            given
            | {"out_poses": out[0].astype(float).round(5).tolist(), "out_roots": out[1].astype(float).round(5).tolist()}
        )
    return {"settings": settings, "frames": results}


if __name__ == "__main__":
    frames = list(eventful_frames())
    cases = [
        case({"skeleton": "body16"}, frames),
        case({"skeleton": "h36m17", "height_m": 1.9}, frames[:10], [*range(9), 9, *range(9, 16)]),
        case({"skeleton": None, "min_cutoff_hz": 0.7, "beta": 2.0}, frames[:8], [11, 12]),
    ]
    PATH.write_bytes(orjson.dumps(cases).replace(b'{"time_s"', b'\n{"time_s"') + b"\n")
