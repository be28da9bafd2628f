"""The latency of a line of `gfdeploy lift - --out -` over the bare network's, on one thread.

python benchmarks/stream.py [MODEL]
"""

import json
import sys
import time
from collections.abc import Callable

import numpy as np
from live import CAMERA, scene

from graformer_deploy import Lifter
from graformer_deploy.formats.hints import Hints
from graformer_deploy.lifting.stream import Stream
from graformer_deploy.motion.options import MotionOptions

FORMS: dict[str, Callable[[int, list], object]] = {
    "bare points": lambda frame, points: [points],
    "with a time": lambda frame, points: {"time": frame / 30, "people": [points]},
    "with a frame, a time and an id": lambda frame, points: {
        "frame": frame,
        "time_ms": 33 * frame,
        "people": [{"track_id": 7, "keypoints": points}],
    },
    "points as objects": lambda frame, points: {"landmarks": [{"x": x, "y": y, "score": s} for x, y, s in points]},
}


def main(model: str = "body") -> None:
    lifter, frames = Lifter.load(model, threads=1), scene(1)
    inputs = lifter.frontend.view(lifter.frontend.batch(frames[0], "coco17", camera=CAMERA)).inputs.astype(np.float32)
    print(lifter.description)
    for name, form in FORMS.items():
        stream, times_ns = Stream(lifter, Hints(camera=CAMERA), MotionOptions(smooth=True)), []
        for number, (person,) in enumerate(frames):  # the two take turns, so that a busy machine slows both alike
            line = json.dumps(form(number, person.astype(float).round(3).tolist())).encode()
            began = time.perf_counter_ns()
            lifter.run(inputs)
            between = time.perf_counter_ns()
            stream.answer(line)
            times_ns.append((between - began, time.perf_counter_ns() - between))
        run_us, line_us = np.median(times_ns, axis=0) / 1000
        print(f"{name:32} {line_us:6.1f} us, Lifter.run {run_us:5.1f} us  {line_us / run_us:5.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
