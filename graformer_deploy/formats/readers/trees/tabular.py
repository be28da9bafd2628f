"""JSON that holds tables and not a tree: columns, or flat records."""

import csv
import io
from typing import Any

from graformer_deploy.formats.readers.labels import LISTS
from graformer_deploy.formats.readers.trees.parse import Lines
from graformer_deploy.formats.readers.vocabulary import coordinate_of
from graformer_deploy.pose.names import is_known


def columns_as_records(tree: Any) -> Any:
    """`{"nose": [[x, y], ...]}` or `{"nose_x": {"0": x, ...}}` as a record for each frame; else the tree."""
    if not isinstance(tree, dict):
        return tree
    columns = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in tree.items()
        if isinstance(column, LISTS) or (isinstance(column, dict) and "0" in column)
    }
    of_points = [
        column for key, column in columns.items() if len(column) and _holds_a_points_track(str(key), column[0])
    ]
    if len(of_points) < 3:
        return tree
    columns = {key: column for key, column in columns.items() if len(column) == len(of_points[0])}
    return Lines(dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _holds_a_points_track(key: str, first: Any) -> bool:
    if isinstance(first, (dict, *LISTS)):
        return is_known(key)
    coordinate = coordinate_of(key)
    return coordinate is not None and coordinate.axis == "x" and bool(coordinate.point)


def records_as_csv(tree: Any) -> io.StringIO | None:
    """Flat records such as `{"nose_x": ..}` or `{"frame": .., "landmark": .., "x": ..}`. None for any other tree."""
    if not (isinstance(tree, list) and set(map(type, tree)) == {dict}):
        return None
    flat = not any(isinstance(value, (dict, *LISTS)) for value in tree[0].values())
    if not flat or not any((coordinate := coordinate_of(str(key))) and coordinate.axis == "x" for key in tree[0]):
        return None
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(key for record in tree for key in record)))
    writer.writeheader()
    writer.writerows(tree)
    text.seek(0)
    return text
