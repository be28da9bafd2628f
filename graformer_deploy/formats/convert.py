"""Applying a `Schema`: a file's rows become people in pixels, in a layout that the model takes. Nothing is guessed."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.picture import MIRROR, camera_of, in_pixels, turn_matrix
from graformer_deploy.formats.point_order import BOTH_HANDS, arrangement, known_layouts
from graformer_deploy.formats.readers import ultralytics_txt
from graformer_deploy.formats.readers.labels import as_sides, as_text, as_tracks, earlier_alike, id_labels
from graformer_deploy.formats.readers.rows import MAX_POSES, MAX_VALUES, Rows
from graformer_deploy.formats.schema import FILE, Schema
from graformer_deploy.formats.timeline import timeline, with_gaps_filled, with_levels
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.frontend import Lifts, present_points
from graformer_deploy.pose.geometry import gather_joints
from graformer_deploy.pose.people import People

Lift = Callable[[People, float | None, float], Lifts]
"""`Lifter.lift_people`."""

HOLISTIC_WIDTHS = (258, 1662)  # MediaPipe's body with visibility, and then its face and hands without
_SCORE_CEILING = 2.0  # a higher one means no more, and `Lifter` would take it for another scale


class Detections(NamedTuple):
    """The points of bodies or hands."""

    xy: np.ndarray  # (N, K, 2)
    scores: np.ndarray | None  # (N, K)
    depth: np.ndarray | None  # (N, K), the detector's own
    row: np.ndarray  # (N,), of the `Rows` that each came from
    layout: str | None = None
    side: np.ndarray | None = None  # (N,)

    def take(self, kept: np.ndarray) -> "Detections":
        return Detections(*(part[kept] if isinstance(part, np.ndarray) else part for part in self))  # type: ignore[arg-type]

    def people(self, camera: Camera | None) -> People:
        return People("", self.xy, self.layout, self.scores, camera=camera and camera[self.row], side=self.side)


def convert(rows: Rows, schema: Schema, lift: Lift | None = None) -> People:
    """Everybody, in the file's order. `lift` is needed only where the schema has hands' sides told by their depths."""
    rows = with_levels(cut(rows, schema), schema.levels or ())
    frames, frame_index = timeline(rows.labels, split(rows, schema).xy, schema)
    if ultralytics_txt.FORMAT in rows.keys:
        frames, frame_index = with_gaps_filled(frames, frame_index)
    if rows.somebody is not None:
        rows, frame_index = rows[rows.somebody], frame_index[rows.somebody]
    check_rows("it", len(rows), MAX_POSES)
    camera = camera_of(rows, schema)
    detected = with_sides(detections(rows, schema, camera), rows, schema, camera, lift, frame_index)
    ids = id_labels(rows.labels) if schema.ids == "keep" else None
    track, track_names = (None, {}) if ids is None else as_tracks(ids[detected.row])
    people = replace(detected.people(camera), frames=frames, frame_index=frame_index[detected.row])
    known = {name: rows.labels[name][detected.row] for name in ("positions_m", "groups") if name in rows.labels}
    if "positions_m" in known:  # they are in the axes of the points as the file has them
        known["positions_m"] = known["positions_m"] * (MIRROR if schema.mirrored else 1)
        known["positions_m"] = known["positions_m"] @ turn_matrix(schema.rotate or 0).T
    return replace(people, track=track, track_names=track_names, **known)


def cut(rows: Rows, schema: Schema) -> Rows:
    """The rows with values (N, K, C), where the file has them as runs of numbers."""
    if rows.values.ndim == 3:
        return rows
    numbers, columns, values = rows.values, schema.columns or ("points",), schema.values or ()
    if numbers.shape[1] <= MAX_VALUES:  # one list of everybody's points
        count = schema.points or len(known_layouts(schema.skeleton)[str(schema.layout)])
        if len(numbers) % count:
            raise InputError(
                f"it lists {len(numbers):,} points, and layout {schema.layout} has {count} for each person"
            )
        scores = None if rows.scores is None else rows.scores.reshape(-1, count)
        return replace(rows[::count], values=numbers.reshape(-1, count, numbers.shape[1]), scores=scores)
    first = columns.index("points")
    last = numbers.shape[1] - (len(columns) - first - 1)
    if last <= first or ((last - first) % len(values) and last - first not in HOLISTIC_WIDTHS):
        raise InputError(f"each person has {numbers.shape[1]} numbers, which --columns and --values do not divide")
    places = {name: place if place < first else place - len(columns) for place, name in enumerate(columns)}
    roles = {"frame": "frame", "id": "track", "time": "time"}
    labels = {roles[name]: numbers[:, place] for name, place in places.items() if name in roles} | rows.labels
    blocks = len(values) if values[0] == "xs" else sum(name.endswith("s") for name in values)
    return replace(rows, values=as_points(numbers[:, first:last], len(values), blocks), labels=labels)


def as_points(run: np.ndarray, width: int, blocks: int = 0) -> np.ndarray:
    """(N, K, `width`) from (N, L). The last `blocks` of the values come apart, as all the x or all the scores may."""
    if run.shape[1] in HOLISTIC_WIDTHS:
        hands = np.insert(run[:, -42 * 3 :].reshape(-1, 42, 3), 3, 1.0, axis=2)
        return np.concatenate([run[:, : 33 * 4].reshape(-1, 33, 4), hands], axis=1)
    count = run.shape[1] // width
    together = run[:, : count * (width - blocks)].reshape(len(run), count, width - blocks)
    apart = run[:, count * (width - blocks) :].reshape(len(run), blocks, count).swapaxes(1, 2)
    return np.concatenate([together, apart], axis=2) if blocks else together


def split(rows: Rows, schema: Schema) -> Detections:
    """The points, scores and depths, in the file's own order and units."""
    names = rows.value_names if rows.value_names and schema.sources["values"] == FILE else schema.values or ()
    if rows.values.shape[2] != len(names):
        raise InputError(f"each point has {rows.values.shape[2]} values; expected {','.join(names)}, or see --values")
    places = {name.removesuffix("s"): place for place, name in enumerate(names)}
    x, y = places["x"], places["y"]
    xy = rows.values[..., x : y + 1] if y == x + 1 else rows.values[..., [x, y]]
    scores = rows.values[..., places["score"]] if rows.scores is None and "score" in places else rows.scores
    if scores is not None and scores.shape != xy.shape[:2]:
        raise InputError(f"each person has {xy.shape[1]} points and {scores.shape[1]} scores")
    return Detections(xy, scores, rows.values[..., places["z"]] if "z" in places else None, np.arange(len(xy)))


def detections(rows: Rows, schema: Schema, camera: Camera | None) -> Detections:
    """In pixels, with scores from 0 to 1, and in the model's layout. A whole body's two hands are still one row."""
    xy, scores, depth, row, *_ = split(rows, schema)
    xy, scores = in_pixels(xy, camera, schema), _on_unit_scale(scores, schema.score_scale or "1")
    layout, sources, matrix = arrangement(rows.point_names, xy.shape[1], str(schema.layout), schema.skeleton)
    if sources is not None:
        xy = xy[:, sources]
        scores, depth = (None if values is None else values[:, sources] for values in (scores, depth))
        xy[:, sources < 0] = np.nan
    if matrix is not None:  # the joints of a user's own skeleton, some of which are made from several points
        joints, made = gather_joints(xy, present_points(xy, scores, schema.min_score), matrix)
        xy, scores, depth = np.where(made[..., None], joints, np.nan).astype(np.float32), None, None
    return Detections(xy, scores, depth, row, layout)


def _on_unit_scale(scores: np.ndarray | None, scale: str) -> np.ndarray | None:
    if scores is None or scale == "none":
        return None
    if scale == "logit":
        return 1 / (1 + np.exp(-scores))
    return np.minimum(scores if scale == "1" else scores / np.float32(scale), _SCORE_CEILING)


def with_sides(
    detected: Detections, rows: Rows, schema: Schema, camera: Camera | None, lift: Lift | None, frame: np.ndarray
) -> Detections:
    """A row for each hand, with the side that it appears to be. Where the file tells that, `--side` picks one."""
    if not schema.skeleton.is_hand:
        return detected
    labels = as_sides(rows.labels["side"]) if "side" in rows.labels else None
    asked = schema.side if schema.side in ("left", "right") else None
    if detected.layout == BOTH_HANDS:
        detected = each_hand(detected)
        is_there = np.asarray(present_points(detected.xy, None).any(axis=1))
        if "positions_m" in rows.labels:  # the 3D joints are one hand's
            is_there = np.asarray(detected.side == (asked if labels is None else labels[detected.row]))
        return detected.take(is_there & ((detected.side == asked) if asked else True))
    if schema.side and not asked:
        return detected._replace(side=_listed_sides(schema.side, rows, frame))
    side = np.full(len(rows), "") if labels is None else labels
    file_tells_sides = schema.side_labels == "z" or (side != "").any()
    side = np.where(side == "", asked or "", side)
    if schema.side_labels == "z" and lift is not None and detected.depth is not None:
        side = np.where(evidence_of_left(detected, camera, lift, schema.min_score) > 0, "left", "right")
    elif present_points(detected.xy[side == ""], None).any():
        several = ", or for several in a frame, list them, as --side left,right" if earlier_alike(frame).any() else ""
        raise InputError(f"it does not say which hands are left and right; add --side left or --side right{several}")
    is_left = (side == "left") != (schema.side_labels == "swapped")
    side = np.where(is_left, "left", "right")
    detected = detected._replace(side=side)
    return detected.take(side == asked) if asked and file_tells_sides else detected


def each_hand(detected: Detections) -> Detections:
    """Two rows for each whole body."""
    xy, scores, depth = (None if part is None else part.reshape(-1, 21, *part.shape[2:]) for part in detected[:3])
    side = np.tile(["left", "right"], len(detected.row))
    return Detections(xy, scores, depth, detected.row.repeat(2), "hand21", side)  # type: ignore[arg-type]


def _listed_sides(listed: str, rows: Rows, frame: np.ndarray) -> np.ndarray:
    """`left,right` goes by each hand's place in its frame, and `7=left,9=right` by its id."""
    pairs = [entry.rpartition("=") for entry in listed.split(",")]
    sides = {key or str(place): side for place, (key, _, side) in enumerate(pairs)}
    ids = id_labels(rows.labels) if "=" in listed else earlier_alike(frame)
    if ids is None:
        raise InputError("its hands have no ids; list the sides of each frame's hands in order, as --side left,right")
    keys = [key.lower().removesuffix(".0") for key in as_text(ids)]
    if lacking := sorted(set(keys) - set(sides)):
        raise InputError(f"--side {listed} gives no side for the hand {lacking[0][:40]!r}")
    return np.array([sides[key] for key in keys], str)


def evidence_of_left(detected: Detections, camera: Camera | None, lift: Lift, min_score: float | None) -> np.ndarray:
    """For each hand, how much better the detector's depths suit a left one. NaN if it cannot be lifted."""
    assert detected.depth is not None
    both = (detected._replace(side=np.full(len(detected.row), side)).people(camera) for side in ("left", "right"))
    left, right = (depth_agreement(lift(people, min_score, np.inf), detected.depth) for people in both)
    return left - right


def depth_agreement(lifts: Lifts, depth: np.ndarray) -> np.ndarray:
    """For each pose, the correlation of its joints' depths with the detector's."""
    ours, theirs = (z - z.mean(axis=1, keepdims=True) for z in (lifts.poses[..., 2], np.nan_to_num(depth)))
    return (ours * theirs).sum(axis=1) / (np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1) + 1e-12)
