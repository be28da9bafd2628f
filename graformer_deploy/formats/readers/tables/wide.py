"""A table with columns for each point: `nose_x`, `nose_y` or `x0`, `y0`. A row may hold several people or hands."""

import re

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.readers.labels import Labels, as_numbers, objects
from graformer_deploy.formats.readers.rows import MAX_POSES, Level, Rows
from graformer_deploy.formats.readers.tables.cells import Table
from graformer_deploy.formats.readers.tables.header import Header
from graformer_deploy.formats.readers.times import MOMENT_ROLES
from graformer_deploy.formats.readers.vocabulary import AXES, coordinate_of, parts_for_model, side_of
from graformer_deploy.pose.names import is_known

_OWNED = re.compile(r"((?:person|subject|player|id|p|hand|h)_\d+)_(.+)")
_NUMBERED = re.compile(r"(?:(.*)_)?(\d+)")
_MIN_POINTS = 5  # fewer are the corners of a box, or a ball

Columns = dict[str, dict[str, int]]
"""For each of a person's points, the column of each of its values."""


def read_wide(table: Table, header: Header, hands: bool) -> Rows:
    people = _people_columns(header, hands)
    names = tuple(dict.fromkeys(name for columns in people.values() for name in columns))
    given = {axis for columns in people.values() for point in columns.values() for axis in point}
    axes = tuple(axis for axis in AXES if axis in given)
    # The column of each person's each point's each value, or -1.
    sources = np.array(
        [[[own.get(name, {}).get(axis, -1) for axis in axes] for name in names] for own in people.values()]
    )
    numeric = sources[sources >= 0].tolist()

    roles = header.roles()
    index = min(numeric) - 1
    if index >= 0 and re.fullmatch(r"|unnamed: \d|index", header.names[index].lower()):
        roles |= {} if set(roles) & set(MOMENT_ROLES) else {"index": index}
    numbers, labels = table.body(header.last_line, len(header.names), numeric, roles, keep_blanks=not roles)
    count = len(numbers)
    check_rows("it", count * len(people), MAX_POSES)
    if (sources >= 0).all():
        values = numbers.reshape(count, *sources.shape)
    else:
        values = np.full((count, *sources.shape), np.nan, np.float32)
        values[..., -1] = 1.0 if axes[-1] == "score" else np.nan  # a point with no score is trusted
        values[:, sources >= 0] = numbers

    labels = {role: column.repeat(len(people)) for role, column in _index_as_frame(labels).items()}
    sides = [side_of(owner) for owner in people]
    if hands and all(sides):
        labels["side"] = np.tile(objects(sides), count)
    elif header.owners:  # columns such as `person0_` are only slots, and no ids
        labels["track"] = np.tile(objects(list(people)), count)
    levels = [Level(np.arange(count).repeat(len(people)), holds="frames")] if len(people) > 1 else []
    unread = header.other_names([*numeric, *roles.values()])
    values = values.reshape(-1, len(names), len(axes))
    return Rows("wide table", values, labels, axes, names, levels=levels, keys=header.titles, unread=unread)


def _people_columns(header: Header, hands: bool) -> dict[str, Columns]:
    """The columns of each person or hand in a row, by a name that is empty if there is only one."""
    points = _point_columns(header)
    by_number = sum(is_known(name) for _, name in points) < 3
    people: dict[str, Columns] = {}
    for (owner, name), columns in points.items():
        if by_number and (match := _NUMBERED.fullmatch(name)):  # pose_11 and left_hand_3 are of different parts
            owner, name = owner or match[1] or "", match[2]
        elif by_number and any(_NUMBERED.fullmatch(other) for _, other in points):
            continue
        people.setdefault(owner, {})[name] = columns
    if len(people) > 1:
        people = {owner: columns for owner, columns in people.items() if len(columns) >= _MIN_POINTS}
    if not people:
        people = {"": {name: columns for (_, name), columns in points.items()}}
    chosen = list(people) if header.owners else parts_for_model(list(people), hands)
    if len(chosen) == 1 and not header.owners and not side_of(chosen[0]):
        return {"": people[chosen[0]]}
    return {owner: people[owner] for owner in chosen}


def _point_columns(header: Header) -> dict[tuple[str, str], dict[str, int]]:
    """By owner and name, each point that has an x and a y."""
    points: dict[tuple[str, str], dict[str, int]] = {}
    ranks: dict[int, int] = {}
    for column, title in enumerate(header.names):
        if not (coordinate := coordinate_of(title)) or not coordinate.point:
            continue
        owned = _OWNED.fullmatch(coordinate.point)
        owner, name = owned.groups() if owned else (header.owners[column] if header.owners else "", coordinate.point)
        point = points.setdefault((owner, name), {})
        ranks[column] = coordinate.rank
        earlier = point.setdefault(coordinate.axis, column)
        if earlier != column and coordinate.axis != "score" and ranks[earlier] == coordinate.rank:
            raise InputError(f"it has two columns for {title!r}")
        if coordinate.rank > ranks[earlier]:
            point[coordinate.axis] = column
    for (_, name), columns in points.items():
        if ("x" in columns) != ("y" in columns) and (is_known(name) or _NUMBERED.fullmatch(name)):
            raise InputError(f"the point {name!r} has only one of its x and y columns")
    whole = {key: columns for key, columns in points.items() if "x" in columns and "y" in columns}
    if not whole:
        raise InputError("it has columns of x and none of y")
    return whole


def _index_as_frame(labels: Labels) -> Labels:
    """An unnamed first column holds frames or image names, unless it is pandas's count of several tables' rows."""
    index = labels.pop("index", None)
    if index is None:
        return labels
    numbers = as_numbers(index)
    is_frame = (np.diff(numbers) > 0).all() if numbers is not None else all("." in name for name in index)
    return labels | {"frame": index} if is_frame else labels
