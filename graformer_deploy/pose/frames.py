"""The frames of a recording: their numbers, names and times, and the video that each belongs to."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frames:
    """A row for every frame of a file, the empty ones too, sorted by video and then by number."""

    number: np.ndarray  # (F,), as the file counts them; each video has its own numbers
    video: np.ndarray  # (F,), places in `video_names`; all 0 where the file holds one video
    video_names: tuple[str, ...] = ()  # empty where the file names no video
    names: np.ndarray | None = None  # (F,), such as the image's file name
    time_s: np.ndarray | None = None  # (F,), where the file has times; they rise within a video
    fps: float | None = None  # where the file or the user states a rate

    @classmethod
    def counted(cls, count: int, fps: float | None = None) -> "Frames":
        """The frames 0 to `count` - 1 of one video."""
        return cls(np.arange(count), np.zeros(count, np.int64), fps=fps)

    def __len__(self) -> int:
        return len(self.number)

    def seconds(self, default_fps: float = 30.0) -> np.ndarray:
        """Each frame's time: the file's own, or else its number over the frame rate."""
        if self.time_s is not None:
            return self.time_s
        return self.number / (self.fps or default_fps)

    def rate(self, default_fps: float = 30.0) -> float:
        """Frames a second: as stated, or else from the usual step between the file's times."""
        if self.fps is None and self.time_s is not None:
            same_video = np.diff(self.video) == 0
            steps = np.diff(self.time_s)[same_video] / np.diff(self.number)[same_video]
            if (steps > 0).any():
                usual = np.sort(steps[steps > 0])[np.count_nonzero(steps > 0) // 2]
                return float(1 / steps[np.abs(steps / usual - 1) < 0.25].mean())  # times are often rounded
        return self.fps or default_fps
