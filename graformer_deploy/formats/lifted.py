"""What the writers write: the people of a file, lifted."""

from dataclasses import dataclass, field, replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.motion.motion import Motion
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.tracks import track_keys
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import Skeleton


@dataclass(frozen=True)
class Lifted:
    """Every array has a row for each of `people`, who are sorted by frame."""

    people: People
    track: np.ndarray  # (N,)
    skeleton: Skeleton
    positions_m: np.ndarray  # (N, J, 3), NaN where there is no pose
    root_m: np.ndarray | None  # (N, 3), where the image size is known
    seen: np.ndarray  # (N, J), which joints were observed and not guessed
    up: np.ndarray | None = None  # (N, 3) in the camera's axes, once the poses are upright
    angles_deg: dict[str, np.ndarray] = field(default_factory=dict)
    contact: np.ndarray | None = None  # (N, 2), whether the right and the left foot are planted, for bodies

    @property
    def valid(self) -> np.ndarray:
        return ~np.isnan(self.positions_m[:, 0, 0])

    @property
    def known_root_m(self) -> np.ndarray | None:
        """The roots to write. In the camera's frame they mean little without its focal length."""
        camera = self.people.camera
        calibrated = camera is not None and camera.focal_px is not None
        return self.root_m if calibrated or self.up is not None else None

    @property
    def axes(self) -> str:
        return "camera" if self.up is None else "upright"

    def motion(self) -> Motion:
        """These poses over time. Its tracks tell videos and hands apart, and so are not `track`."""
        frames, index = self.people.timeline
        motion = Motion(
            self.positions_m,
            frames.rate(),
            time_s=frames.seconds()[index],
            tracks=track_keys(self.people, self.track),
            roots=self.root_m,
            seen=self.seen,
            side=self.people.side,
            videos=frames.video[index],
            skeleton=self.skeleton,
        )
        if self.up is not None:
            motion.up, motion.contact = self.up, self.contact
        return motion

    def refined(self, options: MotionOptions) -> "Lifted":
        """Smoothed, upright and with angles, as asked; and for bodies, with their feet's contact."""
        if not (options.smooth or options.upright or options.angles or self.skeleton.extends_body):
            return self
        motion, angles_deg = self.motion(), {}
        if options.smooth:
            motion = motion.smoothed(options.height_m)
        if options.upright:
            motion = motion.upright(self.people.camera, tilt_deg=options.tilt_deg, travel=options.travel)
        if options.angles:
            # The angles are those of the poses that are written, so finding up for them must not move a leg.
            upright = (
                motion if options.upright else motion.upright(self.people.camera, travel="camera", plant_feet=False)
            )
            angles_deg = upright.angles()
        refined: dict = {"positions_m": motion.poses, "root_m": motion.roots, "seen": motion.seen}
        return replace(self, **refined, up=motion.up, contact=motion.contact, angles_deg=angles_deg)

    def only_track(self, track: int) -> "Lifted":
        rows = np.flatnonzero(self.track == track)
        if not len(rows):
            tracks, counts = np.unique(self.track[self.track >= 0], return_counts=True)
            longest = ", ".join(map(str, tracks[np.argsort(-counts, kind="stable")[:8]]))
            raise InputError(f"there is no track {track}; the longest are {longest or 'none'}")
        names = ("people", "track", "positions_m", "root_m", "seen", "up", "contact")
        changes: dict = {name: values[rows] for name in names if (values := getattr(self, name)) is not None}
        return replace(self, **changes, angles_deg={name: values[rows] for name, values in self.angles_deg.items()})

    def describe_track(self, row: int) -> list[str]:
        """What tells this row's track from the others, such as `["video1", "track3", "left"]`."""
        frames, index = self.people.timeline
        video = [f"video{frames.video[index[row]]}"] if len(frames.video_names) > 1 else []
        side = [str(self.people.side[row])] if self.skeleton.is_hand and self.people.side is not None else []
        return [*video, f"track{self.track[row]}", *side]
