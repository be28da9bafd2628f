"""Lifting a live stream: each line of JSON is a frame, and is answered at once. Memory does not grow."""

from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import msgspec
import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.point_order import in_layout
from graformer_deploy.formats.readers import reading
from graformer_deploy.formats.readers.trees import NobodyError, read_tree
from graformer_deploy.formats.readers.trees.facts import outermost_labels
from graformer_deploy.formats.readers.trees.parse import parse_json
from graformer_deploy.formats.reading import Reading
from graformer_deploy.formats.resolve import in_pixels
from graformer_deploy.formats.writers.json import frame_lines
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.checks import check_axes, check_lifted
from graformer_deploy.lifting.clock import Clock
from graformer_deploy.lifting.interpret import choose_layout, with_seen_sides
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.smoothing import Smoother
from graformer_deploy.motion.tracks import Tracker
from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.frontend import Lifts
from graformer_deploy.pose.geometry import MAX_MISFIT
from graformer_deploy.pose.people import People

MAX_LINE_BYTES = 2**24
_LONGEST_EMPTY_FRAME = 300  # bytes; a longer line holds something, though nothing that we read
_MAX_NAMES = 10_000  # ids that are text; past this, the one longest unseen is forgotten


class Stream:
    """Reads, tracks, lifts and smooths one frame after another.

    Args:
        lifter: The model.
        hints: What the user says about the lines.
        options: Only `smooth` and `height_m` apply; the rest need a whole clip.
        max_misfit: As in `Lifter.lift`.
    """

    def __init__(self, lifter: Lifter, hints: Hints, options: MotionOptions, max_misfit: float = MAX_MISFIT) -> None:
        self._lifter = lifter
        self._skeleton = lifter.frontend.skeleton
        self._hints = hints
        self._options = options
        self._max_misfit = max_misfit
        self._layouts: dict[int, str] = {}  # by number of points, as the first person who was lifted settled it
        self._why_nobody: InputError | None = None
        self._ids_by_name: dict[str, int] = {}
        self._next_named_id = 0
        self._start_video(())

    def run(self, source: BinaryIO, sink: BinaryIO) -> None:
        """Answer every line. A bad one gets `{"line": .., "error": ..}`, and makes the stream fail once it ends."""
        bad_lines, first_error = 0, None
        for number, line in enumerate(_lines(source), 1):
            try:
                with reading(f"line {number}"):
                    answer = self.answer(line) if line.strip() else b""
            except InputError as error:
                bad_lines += 1
                first_error = first_error or error
                answer = msgspec.json.encode({"line": number, "error": str(error)}) + b"\n"
            sink.write(answer)
            sink.flush()
        if first_error is not None:
            raise InputError(f"{bad_lines:,} of the lines could not be lifted; the first is {first_error}")
        if self._why_nobody is not None:
            raise InputError(f"nobody in the stream was lifted; in the last frame with people, {self._why_nobody}")

    def answer(self, line: bytes) -> bytes:
        """One frame's line of output."""
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"it is longer than {MAX_LINE_BYTES:,} bytes; expected one frame on each line")
        tree = parse_json(line, "it")
        try:
            people, lifts = self._lift(read_tree(tree, self._skeleton.is_hand, one_frame=True))
        except NobodyError as error:
            people, lifts = People("", np.empty((0, 1, 2))), Lifts.empty(0, self._skeleton.joints)
            if not self._layouts and self._why_nobody is None and len(line) > _LONGEST_EMPTY_FRAME:
                self._why_nobody = error
        frames = self._advance(outermost_labels(tree))
        people = self._with_lasting_ids(replace(people, frames=frames, frame_index=np.zeros(len(people), np.int64)))
        assert people.keypoints_px is not None
        track = self._tracker.update(people.keypoints_px, people.scores, people.track, self._hints.min_score)
        poses, roots = lifts.poses, None if people.camera is None else lifts.roots
        if self._smoother is not None and len(people):
            keys = track.tolist() if people.side is None else zip(track.tolist(), people.side.tolist(), strict=True)
            poses, steady_roots = self._smoother.update_with_roots(poses, roots, keys, self._clock.elapsed_s)
            roots = None if roots is None else steady_roots
        return frame_lines(Lifted(people, track, self._skeleton, poses, roots, lifts.seen))

    def _start_video(self, names: tuple[str, ...]) -> None:
        self._video_names = names
        self._clock = Clock(self._hints.fps)
        self._tracker = Tracker()
        options = self._options
        self._smoother = Smoother(height_m=options.height_m, skeleton=self._skeleton) if options.smooth else None

    def _advance(self, labels: dict[str, np.ndarray]) -> Frames:
        names = (str(labels["video"][0]),) if "video" in labels else ()
        if names != self._video_names:
            self._start_video(names)
        return self._clock.advance(labels)

    def _lift(self, raw: Reading) -> tuple[People, Lifts]:
        if len(raw.people.timeline[0]) > 1:
            raise InputError("it holds several frames; expected one on each line")
        lifter, hints, count = self._lifter, self._hints, raw.points.shape[1]
        starting = not self._layouts
        settled = in_pixels(raw, hints, check_size=starting)
        known = self._layouts.get(count) if raw.point_names is None else None
        layout = known or choose_layout(settled, lifter, hints)
        settled = in_layout(settled, layout, self._skeleton, hints.min_score)
        if starting:  # later on, someone who is sideways has only lain down
            check_axes(settled, lifter.frontend, hints.min_score)
        settled = with_seen_sides(settled, lifter, hints)
        lifts = lifter.lift_people(settled.people, hints.min_score, self._max_misfit)
        if lifts.valid.any():
            self._layouts[count], self._why_nobody = layout, None
        elif starting and len(settled):
            try:
                check_lifted(settled, lifts, lifter.frontend, hints.min_score)
            except InputError as error:
                self._why_nobody = error
        return settled.people, lifts

    def _with_lasting_ids(self, people: People) -> People:
        """A reader numbers the ids that are text anew for each line."""
        if not people.track_names or people.track is None:
            return people
        lasting = {}
        for number, name in people.track_names.items():
            if name not in self._ids_by_name:
                self._ids_by_name[name] = self._next_named_id
                self._next_named_id += 1
            lasting[number] = self._ids_by_name[name] = self._ids_by_name.pop(name)  # now the most recent
        while len(self._ids_by_name) > _MAX_NAMES:
            del self._ids_by_name[next(iter(self._ids_by_name))]
        track = np.array([lasting.get(number, -1) for number in people.track.tolist()])
        return replace(people, track=track, track_names={lasting[n]: name for n, name in people.track_names.items()})


def _lines(source: BinaryIO) -> Iterator[bytes]:
    """Of a line that is too long, only the beginning is kept."""
    while line := source.readline(MAX_LINE_BYTES + 1):
        yield line
        while len(line) > MAX_LINE_BYTES and not line.endswith(b"\n"):
            line = source.readline(MAX_LINE_BYTES + 1)
