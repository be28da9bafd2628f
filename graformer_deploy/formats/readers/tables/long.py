"""A table with a row for each point: `frame, landmark, x, y`."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.readers.labels import (
    Labels,
    as_numbers,
    as_text,
    determines,
    earlier_alike,
    factorise,
    group_rows,
    objects,
    restarts,
)
from graformer_deploy.formats.readers.rows import Rows, pivot, point_places
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import Header
from graformer_deploy.formats.readers.vocabulary import ROW_ROLES, parts_for_model, point_fields, side_of
from graformer_deploy.pose.names import is_known


def read_long(table: Table, header: Header, hands: bool) -> Rows:
    fields = point_fields(tuple(header.names))
    numeric = [header.names.index(name) for name in fields.values()]
    roles = header.roles(("point", "part", *ROW_ROLES))
    if "point" in roles:
        roles.pop("id", None)  # beside a point's name, it is the point's number
    values, labels = table.body(header.last_line, len(header.names), numeric, roles, keep_blanks=False)
    unread = header.other_names([*numeric, *roles.values()])
    if "part" in labels:
        labels, values = _for_model(labels, values, hands)
    point = labels.pop("point", None)
    if point is None and not labels:
        return Rows("long table", values, value_names=tuple(fields), unread=unread)
    frame = as_numbers(labels["frame"]) if "frame" in labels and not {"video", "name", "track"} & set(labels) else None
    if frame is not None and (video := restarts(frame)) is not None:
        is_sorted_by_point = point is not None and determines(video, point)
        labels |= {} if is_sorted_by_point else {"video": video}

    # A clock that is read anew for each point does not make each point a frame.
    telling = [role for role in labels if "frame" not in labels or not role.startswith(("time", "fps"))]
    _, owner = group_rows(np.zeros(len(values)), *(factorise(labels[role])[0] for role in telling))
    if point is None:
        point = as_text(earlier_alike(owner))
    if not point.any():
        raise InputError(f"its column {header.names[roles['point']]!r} is empty; expected each point's name or number")
    is_point = point != ""  # a row with no point is a frame with nobody in it
    place, names = point_places(point)
    _refuse_strays(names, np.bincount(place))
    first_rows, person = _people(owner, place, is_point)
    values, names = pivot(person[is_point], len(first_rows), point[is_point], values[is_point])
    labels = {role: column[first_rows] for role, column in labels.items()}
    return Rows("long table", values, labels, tuple(fields), names, unread=unread)


def _for_model(labels: Labels, values: np.ndarray, hands: bool) -> tuple[Labels, np.ndarray]:
    """The rows that this model reads, where a column says `pose`, `face`, `left_hand` and so on."""
    codes, parts = factorise(labels["part"])
    wanted = np.isin(parts, parts_for_model(parts, hands))[codes]
    if not wanted.any():
        raise InputError(f"its points are of the type {parts[0]!r}; expected a body's or a hand's, in 2D")
    if any(sides := [side_of(part) for part in parts]):
        labels = labels | {"side": objects(sides)[codes]}
    return {role: column[wanted] for role, column in labels.items()}, values[wanted]


def _refuse_strays(names: tuple[str, ...], uses: np.ndarray) -> None:
    """A rare and unknown name among known ones is a slip, whose point would otherwise go missing."""
    if not any(map(is_known, names)):
        return
    for name, count in zip(names, uses, strict=True):
        if name and 2 * count < uses.max() and not is_known(name):
            raise InputError(f"a few rows name the point {name!r}, which is unknown; correct or remove them")


def _people(owner: np.ndarray, place: np.ndarray, is_point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's first row, in the file's order, and each row's person.

    Where the other columns do not tell two people apart, a point's second row belongs to the second person.
    """
    repeat = earlier_alike(owner * (place.max() + 1) + place)
    first_rows, person = group_rows(owner, repeat)
    sizes = np.bincount(person[is_point], minlength=len(first_rows))
    shared = np.isin(owner[first_rows], owner[repeat > 0])
    if (sizes[shared & (sizes > 0)] < sizes.max()).any():
        raise InputError("several people share a frame and some lack rows; add a person column to tell them apart")
    order = np.argsort(first_rows)
    return first_rows[order], np.argsort(order)[person]
