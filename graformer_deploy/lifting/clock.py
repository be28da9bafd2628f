"""The frame numbers and times of a stream, which sees only one frame at a time."""

import math
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import Labels
from graformer_deploy.formats.readers.times import TICKS_PER_SECOND, clock_turn_s, epoch_unit, ticks_of
from graformer_deploy.formats.timeline import frame_rate, numbers_and_names, read_names

_DEFAULT_FPS = 30.0
_LONGEST_STEP_S = 10.0  # which ends every track. A stray, huge one would drown all the later steps in rounding


class Clock:
    """Goes by the lines' own times, or else by their frame numbers. A given `fps` takes the place of their times."""

    def __init__(self, fps: float | None) -> None:
        self.elapsed_s = 0.0  # it always rises, whatever the lines say
        self._fps = fps
        self._number = -1
        self._ticks = math.nan
        self._turns_s = 0.0  # how far a time of day has gone round

    def advance(self, labels: Labels, time_unit: str | None) -> dict[str, Any]:
        """What the output says of the next frame, from the labels of its line."""
        numbers, names = numbers_and_names(labels)
        if numbers is not None and len(set(numbers.tolist())) > 1:
            raise InputError("it holds several frames; expected one on each line")
        frame: dict[str, Any] = {"frame": self._number + 1 if numbers is None else int(numbers[0])}
        if names is not None:
            frame["frame_name"] = names[0]
            if numbers is None:
                frame["frame"] = max(int(read_names(names[:1]).number[0]), frame["frame"])

        all_ticks, stated_unit = ticks_of(labels)
        ticks = math.nan if all_ticks is None or self._fps else float(all_ticks[0]) + self._turns_s
        if ticks < self._ticks and stated_unit == "s":
            turn_s = float(clock_turn_s(np.array(ticks - self._ticks)))
            self._turns_s, ticks = self._turns_s + turn_s, ticks + turn_s
        # Until a second line shows the unit, only a time of 0 is known.
        unit = time_unit or stated_unit or epoch_unit(ticks) or ("s" if ticks == 0 else "none")
        rate = TICKS_PER_SECOND.get(unit, math.nan)
        if math.isfinite(ticks / rate):
            frame["time_s"] = ticks / rate
        step_s = (ticks - self._ticks) / rate
        if not step_s > 1e-6:
            step_s = max(frame["frame"] - self._number, 1) / (self._fps or frame_rate(labels) or _DEFAULT_FPS)
        self.elapsed_s += min(step_s, _LONGEST_STEP_S)
        self._number, self._ticks = frame["frame"], ticks
        return frame
