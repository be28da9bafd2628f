"""The frame numbers and times of a stream, which sees only one frame at a time."""

import math
from dataclasses import replace

import numpy as np

from graformer_deploy.formats.readers.labels import Labels, as_numbers, epoch_ticks_per_second, ticks_per_second
from graformer_deploy.formats.readers.timeline import timeline
from graformer_deploy.pose.frames import Frames

_DEFAULT_FPS = 30.0


class Clock:
    """Goes by the lines' own times, or else by their frame numbers. A given `fps` takes the place of their times."""

    def __init__(self, fps: float | None) -> None:
        self.elapsed_s = 0.0  # it always rises, whatever the lines say
        self._fps = fps
        self._number = -1
        self._ticks = math.nan
        self._least_step = math.inf  # in ticks, which tells their unit where the lines do not

    def advance(self, labels: Labels) -> Frames:
        """The next frame, from what its line says about it."""
        frame, _ = timeline(labels, 1)
        numbered = "frame" in labels or ("name" in labels and frame.number[0] > self._number)
        number = int(frame.number[0]) if numbered else self._number + 1
        ticks = math.nan if frame.time_s is None or self._fps else float(frame.time_s[0])
        step = ticks - self._ticks
        if step > 0:
            self._least_step = min(self._least_step, step)
        rate = self._rate(ticks) if _lacks_unit(labels) else 1.0
        frames_passed = max(number - self._number, 1)
        self.elapsed_s += (
            step / rate if step / rate > 1e-6 else frames_passed / (self._fps or frame.fps or _DEFAULT_FPS)
        )
        self._number, self._ticks = number, ticks
        time_s = np.array([ticks / rate]) if math.isfinite(ticks / rate) else None
        return replace(frame, number=np.array([number]), time_s=time_s)

    def _rate(self, ticks: float) -> float:
        """Ticks a second. NaN until the second frame, unless the time is 0 in every unit."""
        if self._least_step < math.inf:
            return ticks_per_second(self._least_step)
        return 1.0 if ticks == 0 else math.nan


def _lacks_unit(labels: Labels) -> bool:
    ticks = as_numbers(labels["time"]) if [role for role in labels if role.startswith("time")] == ["time"] else None
    return ticks is not None and epoch_ticks_per_second(float(ticks[0])) is None
