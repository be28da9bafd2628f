"""What the JSON, CSV and npz writers share: the columns, and printing whole arrays at once."""

from collections.abc import Iterator

import numpy as np
import orjson

from graformer_deploy.formats.lifted import Lifted

METRE_DECIMALS = 5  # a hundredth of a millimetre
DEGREE_DECIMALS = 2
_ROWS_AT_ONCE = 2048


def frame_columns(lifted: Lifted) -> dict[str, np.ndarray]:
    """What is said of each frame (F,), as far as the input said it."""
    frames, _ = lifted.people.timeline
    columns = {
        "video": np.array(frames.video_names, object)[frames.video] if frames.video_names else None,
        "frame": frames.number,
        "frame_name": frames.names,
        "time_s": frames.time_s,
    }
    return {name: values for name, values in columns.items() if values is not None}


def person_columns(lifted: Lifted) -> dict[str, np.ndarray]:
    """What is said of each person (N,), besides their pose."""
    columns = {"track": lifted.track}
    if names := lifted.people.track_names:
        columns["track_name"] = np.array([names.get(track, "") for track in lifted.track.tolist()], object)
    if lifted.people.side is not None:
        columns["side"] = lifted.people.side
    return columns | {"valid": lifted.valid}


def blocks(lifted: Lifted) -> Iterator[tuple[slice, slice, np.ndarray]]:
    """Whole frames, a few thousand rows at a time: the frames, their people, and how many people each has."""
    frames, index = lifted.people.timeline
    counts = np.bincount(index, minlength=len(frames))
    block = np.maximum(counts, 1).cumsum() // _ROWS_AT_ONCE
    first_frame = first_person = 0
    for own in np.split(counts, np.flatnonzero(np.diff(block)) + 1) if len(counts) else []:
        last_frame, last_person = first_frame + len(own), first_person + int(own.sum())
        yield slice(first_frame, last_frame), slice(first_person, last_person), own
        first_frame, first_person = last_frame, last_person


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "UO"


def printed_rows(values: np.ndarray, decimals: int | None = None) -> list[bytes]:
    """Each row of numbers (N, ...) as JSON, less the brackets at its two ends. NaN is `null`.

    orjson prints an array many times faster than Python prints its numbers, so all the rows go in one call.
    """
    if not len(values):
        return []
    if decimals is not None:
        values = values.round(decimals)
    depth = values.ndim - 1
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return text[depth + 1 : -depth - 1].split(b"]" * depth + b"," + b"[" * depth)
