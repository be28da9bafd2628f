"""The last step of every reader: points and their labels become a `Reading`."""

from collections.abc import Sequence

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers.labels import Labels, as_numbers, as_sides, tracks_of
from graformer_deploy.formats.readers.points import MAX_SCORE, Points, moves_steadily, sample_of
from graformer_deploy.formats.readers.timeline import timeline
from graformer_deploy.formats.reading import MAX_POSES, Reading
from graformer_deploy.pose.camera import Camera
from graformer_deploy.pose.people import People


def assemble(
    format_name: str, points: Points, labels: Labels, somebody: np.ndarray | None = None, unread: Sequence[str] = ()
) -> Reading:
    """
    Args:
        format_name: What to call the file in the summary.
        points: A row for each person.
        labels: A row for each person and for each empty frame.
        somebody: Which rows of `labels` are people, if not all.
        unread: The names of what else the file holds.
    """
    check_rows("it", len(points.xy), MAX_POSES)
    frames, frame_index = timeline(labels, len(points.xy) if somebody is None else len(somebody))
    notes = []
    if frames.time_s is None and any(role.startswith("time") for role in labels):
        notes.append("Its times are not used: they must be in a known unit, and rise from frame to frame.")
    if frames.time_s is None and frames.fps is None and "fps" in labels:
        notes.append("Its frame rate is not used, because it varies; give one with --fps.")
    if somebody is not None:
        frame_index = frame_index[somebody]
        labels = {role: values[somebody] for role, values in labels.items()}
    side = as_sides(labels["side"]) if "side" in labels else None
    if "side" in labels and side is None:
        labels = {"id": labels["side"]} | labels  # a `hand` column that counts the hands
    track, track_names = tracks_of(labels)
    if track is not None and _only_number_the_rows(track, len(frames), points.xy):
        track, track_names = None, {}
    people = People(
        name="",
        keypoints_px=points.xy,
        scores=None if points.scores is None else on_unit_scale(points.scores),
        camera=_camera(labels),
        side=side,
        frames=frames,
        frame_index=frame_index,
        track=track,
        track_names=track_names,
    )
    return Reading(format_name, people, points.depth, points.names, unread=tuple(unread), notes=tuple(notes))


def _only_number_the_rows(ids: np.ndarray, frames: int, xy: np.ndarray) -> bool:
    """Whether each frame has one person, who has a new id each time and yet moves like the same one."""
    return 1 < frames == len(ids) == len(np.unique(ids)) and moves_steadily(xy)


def on_unit_scale(scores: np.ndarray) -> np.ndarray:
    """Percentages as fractions."""
    sample = sample_of(scores)
    sample = sample[sample > 0]
    if not sample.size or np.mean(sample > MAX_SCORE) < 0.05:
        return scores
    if np.mean(sample > 100) > 0.05:
        raise InputError(f"its scores reach {sample.max():g}; expected 0 to 1, or 0 to 100")
    return scores / np.float32(100)


def _camera(labels: Labels) -> Camera | None:
    sides = [as_numbers(labels[role]) for role in ("width", "height") if role in labels]
    if len(sides) < 2 or sides[0] is None or sides[1] is None:
        return None
    sizes = np.column_stack([sides[0], sides[1]])
    known = (sizes > 0).all(axis=1)
    if known.any() and (sizes[known] == sizes[known][0]).all():
        return Camera(sizes[known][0])
    return Camera(sizes) if known.any() else None
