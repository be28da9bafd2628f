"""Lifting a live stream: each line of JSON is a frame, and is answered at once. Memory does not grow."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from io import BufferedIOBase
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import orjson

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import Detections, cut, detections, with_sides
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.picture import MIRROR
from graformer_deploy.formats.readers.labels import as_text, as_tracks, folded, id_labels
from graformer_deploy.formats.readers.trees import NobodyError, read_tree
from graformer_deploy.formats.readers.trees.facts import outermost_labels
from graformer_deploy.formats.readers.trees.parse import parse_json
from graformer_deploy.formats.schema import Schema
from graformer_deploy.formats.writers.columns import METRE_DECIMALS
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.clock import Clock
from graformer_deploy.lifting.stream_schema import RefusedError, StreamSchema, as_people, form_of
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.pipeline import Pipeline
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.geometry import MAX_MISFIT

MAX_LINE_BYTES = 2**24
_LONGEST_EMPTY_FRAME = 300  # bytes; a longer line holds something, though nothing that we read
_MAX_FORMS = 16
_MAX_IDS = 10_000  # past this, the one longest unseen is forgotten


class Stream:
    """Reads one frame after another into a `Pipeline`.

    Args:
        lifter: The model.
        hints: What the user says about the lines.
        options: Only `smooth` and `height_m` apply; the rest need a whole clip.
        max_misfit: As in `Lifter.lift`.
        announce: Is told each schema when it is first used.
    """

    def __init__(
        self,
        lifter: Lifter,
        hints: Hints,
        options: MotionOptions,
        max_misfit: float = MAX_MISFIT,
        announce: Callable[[Schema], object] = lambda schema: None,
    ) -> None:
        self._lifter, self._hints, self._options, self._max_misfit = lifter, hints, options, max_misfit
        self._announce = announce
        self._schemas: dict[Hashable, StreamSchema] = {}
        self._schema: Schema | None = None  # the latest line's
        self._why_unread: InputError | None = None
        self._start_video(None)

    def run(self, source: BufferedIOBase, sink: BinaryIO) -> None:
        """Answer every line. A bad one gets `{"line": .., "error": ..}`, and makes the stream fail once it ends."""
        bad_lines, first_error = 0, ""
        for number, (line, waiting) in enumerate(_lines(source), 1):
            try:
                answer = self.answer(line, waiting) if line.strip() else b""
            except RefusedError:
                raise
            except InputError as error:
                message = f"line {number}: {error}".encode(errors="backslashreplace").decode()
                bad_lines, first_error = bad_lines + 1, first_error or message
                answer = orjson.dumps({"line": number, "error": message}, option=orjson.OPT_APPEND_NEWLINE)
            sink.write(answer)
            sink.flush()
        if bad_lines:
            raise InputError(f"{bad_lines:,} of the lines could not be lifted; the first is {first_error}")
        causes = [each.why_nobody for each in self._schemas.values()] or [self._why_unread]
        if all(causes):
            raise InputError(f"next to nobody in the stream was lifted; in its last frames with people, {causes[-1]}")

    @np.errstate(all="ignore")  # a line may hold infinity, which is a missing point
    def answer(self, line: bytes, waiting: Iterable[bytes] = ()) -> bytes:
        """One frame's line of output. `waiting` are the later lines that have already arrived."""
        if len(line) > MAX_LINE_BYTES:
            raise InputError(f"it is longer than {MAX_LINE_BYTES:,} bytes; expected one frame on each line")
        tree = parse_json(line, "it")
        try:
            rows = as_people(read_tree(tree, self._lifter.frontend.skeleton.is_hand))
            if (form := form_of(rows)) not in self._schemas:
                _remember(self._schemas, form, StreamSchema(self._lifter, self._hints, self._max_misfit), _MAX_FORMS)
            schema, camera = self._schemas[form].for_line(tree, rows, waiting), self._schemas[form].camera
        except NobodyError as error:
            self._why_unread = error if len(line) > _LONGEST_EMPTY_FRAME else self._why_unread
            frame = self._next_frame(outermost_labels(tree))
            if self._pipeline is not None:
                self._pipeline.update([], self._clock.elapsed_s)
            return _printed(frame, [])

        if schema is not self._schema:
            self._announce(schema)
            self._schema = schema
        rows, lift = cut(rows, schema), self._lifter.lift_people
        detected = with_sides(detections(rows, schema, camera), rows, schema, camera, lift, np.zeros(len(rows), int))
        ids = id_labels(rows.labels) if schema.ids != "ignore" else None
        frame = self._next_frame(rows.labels)
        return _printed(frame, self._people(detected, camera, None if ids is None else ids[detected.row]))

    def _start_video(self, name: str | None) -> None:
        self._video, self._clock = name, Clock(self._hints.fps)
        self._pipeline: Pipeline | None = None
        self._pipeline_takes: tuple[str | None, Camera | None] = (None, None)
        # Where an id is text, or is a number that we had already given out.
        self._tracks_by_id: dict[int | str, int] = {}
        self._own_tracks: dict[int, None] = {}  # which no id in the input named
        self._next_track = 0

    def _next_frame(self, labels: dict[str, np.ndarray]) -> dict[str, Any]:
        video = as_text(labels["video"])[0] if "video" in labels else None
        if video != self._video:
            self._start_video(video)
        frame = self._clock.advance(labels, (self._schema or self._hints).time_unit)
        return frame if video is None else {"video": video} | frame

    def _people(self, detected: Detections, camera: Camera | None, ids: np.ndarray | None) -> list[dict[str, Any]]:
        """As the JSON writer has them."""
        if self._pipeline is None or self._pipeline_takes != (detected.layout, camera):
            limits: dict[str, Any] = {"min_score": self._hints.min_score, "max_misfit": self._max_misfit}
            smooth, height_m = self._options.smooth, self._options.height_m if self._options.smooth else None
            self._pipeline = Pipeline(self._lifter, str(detected.layout), camera, smooth, height_m, **limits)
        self._pipeline_takes = detected.layout, camera
        points = detected.xy
        if detected.scores is not None:
            points = np.concatenate([points, detected.scores[..., None]], axis=2)
        given, names = (None, []) if ids is None else self._tracks_for(ids)
        tracked = self._pipeline.update(points, self._clock.elapsed_s, given, detected.side)
        tracks = tracked.tracks.tolist()
        for row, track in enumerate(tracks):
            if track >= self._next_track and (given is None or given[row] != track):
                _remember(self._own_tracks, track, None)
        self._next_track = max([self._next_track - 1, *tracks]) + 1

        columns = {"track": tracks, "track_name": names if any(names) else None}
        columns |= {"side": None if detected.side is None else detected.side.tolist(), "valid": tracked.valid.tolist()}
        if self._schema is not None and self._schema.mirrored:  # to lie over the line's own points
            tracked = tracked._replace(poses=tracked.poses * MIRROR, roots=tracked.roots * MIRROR)
        if camera is not None and camera.focal_px is not None:
            columns["root_m"] = tracked.roots.round(METRE_DECIMALS)
        columns |= {"positions_m": tracked.poses.round(METRE_DECIMALS), "seen": tracked.seen}
        return [
            {name: values[row] for name, values in columns.items() if values is not None} for row in range(len(tracks))
        ]

    def _tracks_for(self, ids: np.ndarray) -> tuple[list[int], list[str]]:
        """The track for each id, or -1, and its name if the track is not the id itself. No two people share a track."""
        numbers, spellings = as_tracks(ids)
        tracks, names = numbers.tolist(), [""] * len(ids)
        if not spellings:
            self._next_track = max([self._next_track - 1, *tracks]) + 1
        for row, number in enumerate(tracks):
            if number in spellings or (not spellings and number in self._own_tracks):
                names[row] = spellings.get(number, str(number))
                if (track := self._tracks_by_id.pop(folded(names[row]), None)) is None:
                    track, self._next_track = self._next_track, self._next_track + 1
                    _remember(self._own_tracks, track, None)
                _remember(self._tracks_by_id, folded(names[row]), track)
                tracks[row] = track
        return tracks, names


def _remember(memory: dict, key: Hashable, value: object, limit: int = _MAX_IDS) -> None:
    memory[key] = value
    if len(memory) > limit:
        del memory[next(iter(memory))]


def _printed(frame: dict[str, Any], people: list[dict[str, Any]]) -> bytes:
    return orjson.dumps(frame | {"people": people}, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def _lines(source: BufferedIOBase) -> Iterator[tuple[bytes, Iterable[bytes]]]:
    """Each line, and the later ones that have arrived with it. Of a line that is too long, only the start is kept."""
    unfinished = bytearray()
    while chunk := source.read1(2**20):
        first, *lines = chunk.split(b"\n")
        unfinished += first if len(unfinished) <= MAX_LINE_BYTES else b""
        if lines:
            lines, unfinished = [bytes(unfinished), *lines[:-1]], bytearray(lines[-1])
            yield from ((line, islice(lines, place + 1, None)) for place, line in enumerate(lines))
    yield bytes(unfinished), ()
