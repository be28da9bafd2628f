"""A stream's schema. It is inferred as a file's is, from the stream's first lines, and then holds."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import convert, cut, detections
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.infer import infer
from graformer_deploy.formats.picture import camera_of
from graformer_deploy.formats.pose_files import telling_unread
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.readers.trees import NobodyError, read_tree
from graformer_deploy.formats.readers.trees.parse import Lines, parse_json
from graformer_deploy.formats.schema import Schema
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.checks import check_lifted
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import present_points

FIRST_LINES = 64  # that have people


class RefusedError(InputError):
    """All the first lines are in, and as a file they would be refused."""


class StreamSchema:
    """For the lines of one form. Each must be answered at once, so until the first lines are all in, the schema is
    that of those which have arrived, and is inferred again whenever their number has doubled.
    """

    def __init__(self, lifter: Lifter, hints: Hints, max_misfit: float) -> None:
        self.camera: Camera | None = None
        self.why_nobody: InputError | None = None  # the reason, for as long as next to nobody has been lifted
        self._lifter, self._hints, self._max_misfit = lifter, replace(hints, levels=None), max_misfit
        self._outcome: Schema | InputError | None = None
        self._trees: list[Any] | None = []  # None once the schema holds
        self._next_review = 1
        self._has_lifted = False

    def for_line(self, tree: Any, rows: Rows, waiting: Iterable[bytes]) -> Schema:
        """`waiting` are the later lines that have already arrived. Raises NobodyError until a line has had points."""
        if self._trees is not None and self._shows_somebody(rows):
            self._trees.append(tree)
            if len(self._trees) >= self._next_review:
                trees = self._trees + list(islice(self._alike(waiting, rows), FIRST_LINES - len(self._trees)))
                self._review(trees, rows)
        elif self._trees is not None and not isinstance(self._outcome, Schema):
            raise NobodyError("it holds no people: every point is empty, zero or negative")
        if not isinstance(self._outcome, Schema):
            raise (InputError if self._trees is not None else RefusedError)(str(self._outcome))
        return self._outcome

    def _shows_somebody(self, rows: Rows) -> bool:
        """For an empty room, some detectors give zeros and others noise with low scores. Neither tells the schema."""
        if not isinstance(self._outcome, Schema):
            return bool(((rows.values[..., :2] if rows.values.ndim == 3 else rows.values) > 0).any())
        detected = detections(cut(rows, self._outcome), self._outcome, self.camera)
        return bool(present_points(detected.xy, detected.scores, self._hints.min_score).any())

    def _alike(self, lines: Iterable[bytes], rows: Rows) -> Iterable[Any]:
        for line in lines:
            with suppress(InputError):  # which is reported in its turn
                later = read_tree(tree := parse_json(line, "it"), self._is_hand)
                if form_of(later) == form_of(rows) and self._shows_somebody(later):
                    yield tree

    @property
    def _is_hand(self) -> bool:
        return self._lifter.frontend.skeleton.is_hand

    def _review(self, trees: list[Any], latest: Rows) -> None:
        lifter, sample, line = self._lifter, latest, np.zeros(len(latest))
        with suppress(InputError):  # lines whose wrappings differ
            if len(trees) > 1:
                sample = read_tree(Lines(trees), self._is_hand)
                sample, line = replace(sample, levels=sample.levels[1:]), sample.levels[0].branch
        sample = as_people(sample, line)
        self._next_review = min(2 * len(trees), FIRST_LINES)
        try:
            with telling_unread(sample.unread):
                self._outcome = schema = infer(sample, self._hints, lifter.frontend.skeleton, lifter.lift_people)
                people = convert(sample, replace(schema, ids="ignore"), lifter.lift_people)
            self.camera = camera_of(latest, schema)
        except InputError as error:
            self._outcome = error
        else:
            try:
                lifts = lifter.lift_people(people, schema.min_score, self._max_misfit)
                check_lifted(people, lifts, lifter, schema)
                self._has_lifted, self.why_nobody = True, None
            except InputError as error:
                if not self._has_lifted:  # such lines settle nothing
                    self.why_nobody, self._trees = error, []
                    self._next_review = len(trees) if self._shows_somebody(latest) else 1
                    return
        if len(trees) == FIRST_LINES:
            self._trees = None


def form_of(rows: Rows) -> Hashable:
    """What the lines that share a schema have in common. Points with names may come and go."""
    size = [rows.labels[role][0] for role in ("width", "height") if role in rows.labels]
    return rows.values.shape[2:] if rows.point_names else rows.values.shape[1:], rows.value_names, *size


def as_people(rows: Rows, line: np.ndarray | None = None) -> Rows:
    """One line's rows, all of whose levels are people; or those of several, with each row's `line`."""
    if keys := [level.branch for level in rows.levels if level.keyed]:
        rows.labels.setdefault("track", keys[-1])
    if line is not None:
        kept = {role: values for role, values in rows.labels.items() if role not in ("name", "video")}
        rows = replace(rows, labels=kept | {"frame": line}, levels=())
    return rows if rows.somebody is None else rows[rows.somebody]
