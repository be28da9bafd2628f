"""DeepLabCut's CSV, and the wide, long or bare tables in which people save MediaPipe's and other points."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import check_rows
from graformer_deploy.formats.detections import (
    MAX_POSES,
    Detections,
    number_frames,
    number_tracks,
    read_sides,
    split_scores,
)
from graformer_deploy.formats.readers.table import Row, is_number, read_columns, rows_of
from graformer_deploy.pose.arguments import per_person
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.names import canonical, is_known

_TITLE_ROWS = 20
_BARE_SHAPES = {len(names) * size: (len(names), size) for names in LAYOUTS.values() for size in (2, 3)}
_MAX_POINTS = 600  # MediaPipe Holistic has 543
_SCORE = "score|confidence|conf|visibility|visible|vis|likelihood|probability|prob|c|v|s"
_AXIS = f"x|y|{_SCORE}"
_SUFFIXED = re.compile(rf"(?P<point>.*?)(?:[\s_.:-]+|(?<=\d)|(?<=[a-z])(?=[A-Z]))(?P<axis>(?i:{_AXIS}))")
_PREFIXED = re.compile(rf"(?P<axis>{_AXIS})(?:[\s_.:-]+|(?=\d))(?P<point>.+)", re.IGNORECASE)
# What other columns mean, best first.
_ROLES = {
    "frame": "frame frameid frameidx frameindex framenumber framenum frameno imageid image filename file",
    "track": "track trackid person personid individual subject poseid handid id",
    "side": "side handedness hand",
    "width": "imagewidth framewidth",
    "height": "imageheight frameheight",
    "point": "landmark landmarkid landmarkindex landmarkidx landmarkname keypoint keypointid joint jointid jointname "
    "bodypart point name index id",
    "time": "time timestamp timestampms times timems t",
}


def read_csv(path: Path) -> Detections:
    rows = rows_of(path)
    above: list[str] = []
    for line, cells in itertools.islice(rows, _TITLE_ROWS):
        words = [re.sub(r"\s*[(\[].*[)\]]$", "", cell.strip()) for cell in cells]  # without units
        plain = [word.lower() for word in words]
        if plain[0] == "scorer":
            return _deeplabcut(rows)
        if plain.count("x") == plain.count("y") == 1:
            _check_length(path, MAX_POSES * 33)
            return _long(rows, cells, plain)
        if len(columns := _point_columns(words)) > 1:
            _check_length(path, MAX_POSES)
            return _wide(rows, cells, plain, columns)
        if sum(map(is_number, cells)) > 8:
            _check_length(path, MAX_POSES)
            return _bare(itertools.chain([(line, cells)], rows), cells, above)
        above = cells
    raise InputError("it has no header that names x and y columns, such as nose_x, nose_y or x0, y0, and no points")


def _check_length(path: Path, limit: int) -> None:
    with path.open("rb") as file:
        lines = sum(block.count(b"\n") for block in iter(lambda: file.read(2**24), b""))
    if lines > limit + _TITLE_ROWS:
        raise InputError(f"it has {lines:,} rows and the limit is {limit:,}; split it")


def _point_columns(words: list[str]) -> dict[str, dict[str, int]]:
    """For each point that has an x and a y, the columns of its x, y and score."""
    points: dict[str, dict[str, int]] = {}
    for column, word in enumerate(words):
        if found := _SUFFIXED.fullmatch(word) or _PREFIXED.fullmatch(word):
            axis = found["axis"].lower() if found["axis"].lower() in ("x", "y") else "score"
            point = points.setdefault(found["point"].lower(), {})
            if point.setdefault(axis, column) != column and axis != "score":
                raise InputError(f"it has two columns named {word!r}")
    halves = [name for name, axes in points.items() if ("x" in axes) != ("y" in axes)]
    whole = {name: axes for name, axes in points.items() if "x" in axes and "y" in axes and "box" not in name}
    if halves and len(whole) > 1:
        raise InputError(f"the point {halves[0]!r} has only one of its x and y columns")
    return whole


def _roles(plain: list[str], wanted: str) -> dict[str, int]:
    free, roles = {re.sub(r"[\W_]", "", word): n for n, word in reversed(list(enumerate(plain)))}, {}
    for role in wanted.split():
        if name := next((name for name in _ROLES[role].split() if name in free), None):
            roles[role] = free.pop(name)
    return roles


def _identities(texts: dict[str, list[str]], count: int) -> dict[str, Any]:
    """Each row's frame, track, side and image size, from the columns that give them."""

    def numerals(cells: list[str]) -> list[str]:
        return [re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", cell) for cell in cells]

    fields: dict[str, Any] = {"frame": np.arange(count), "track": np.zeros(count, np.int64)}
    if "frame" in texts:
        fields["frame"], fields["frame_names"] = number_frames(numerals(texts["frame"]))
    elif "time" in texts:
        order = {time: n for n, time in enumerate(dict.fromkeys(texts["time"]))}
        fields |= {"frame": np.array([order[time] for time in texts["time"]])}
        fields["frame_names"] = {n: time for time, n in order.items()}
    if "track" in texts:
        fields |= number_tracks(numerals(texts["track"]))
    if "side" in texts:
        fields["side"] = read_sides(texts["side"])
    if "width" in texts and "height" in texts:
        sizes = np.array([numerals(texts["width"]), numerals(texts["height"])], float).T
        fields["image_size"] = per_person(sizes, "the image size", count, 2)
    return fields


def _in_order(names: list[str]) -> tuple[list[int], list[str] | None]:
    """Numbered points go in the order of their numbers, and have no names to tell their layout by."""
    numbered = [re.fullmatch(r"(\D*)(\d+)(?:[.,]0)?", name) for name in names]
    if len({found and found[1] for found in numbered}) > 1 or not all(numbered):
        return list(range(len(names))), names
    numbers = [int(found[2]) for found in numbered if found]
    if sorted(numbers) not in (list(range(len(names))), list(range(1, len(names) + 1))):
        raise InputError(f"it has {len(names)} points numbered {min(numbers)} to {max(numbers)}; some are absent")
    return np.argsort(numbers).tolist(), None


def _wide(rows: Iterator[Row], header: list[str], plain: list[str], columns: dict[str, dict[str, int]]) -> Detections:
    order, names = _in_order(list(columns))
    points = [list(columns.values())[n] for n in order]
    scored = [n for n, axes in enumerate(points) if "score" in axes]
    numeric = [axes[axis] for axes in points for axis in "xy"] + [points[n]["score"] for n in scored]
    table = read_columns(rows, header, numeric, _roles(plain, "frame track side width height time"))
    count = len(table.numbers)
    values = np.ones((count, len(points), 3), np.float32)
    values[..., :2] = table.numbers[:, : 2 * len(points)].reshape(count, -1, 2)
    values[:, scored, 2] = table.numbers[:, 2 * len(points) :]
    return Detections("wide CSV", point_names=names, **split_scores(values), **_identities(table.texts(), count))


def _long(rows: Iterator[Row], header: list[str], plain: list[str]) -> Detections:
    roles = _roles(plain, "point frame track side width height time")
    if "point" not in roles:
        raise InputError("it has one x and one y column but none that names the point, such as landmark or joint")
    score = [plain.index(word) for word in _SCORE.split("|") if word in plain][:1]
    table = read_columns(rows, header, [plain.index("x"), plain.index("y"), *score], roles)
    point, labels = table.codes.pop("point"), table.labels["point"]
    spellings: dict[str, int] = {}
    point = np.array([spellings.setdefault(canonical(label), code) for code, label in enumerate(labels)])[point]
    named = [code for name, code in spellings.items() if name]  # a row with no point is a frame with nobody
    if not 0 < len(named) <= _MAX_POINTS:
        raise InputError(f"its column {header[roles['point']]!r} names {len(named):,} different points")
    order, names = _in_order([labels[code] for code in named])
    uses = np.bincount(point)
    if names and (
        strays := [labels[code] for code in named if 2 * uses[code] < uses.max() and not is_known(labels[code])]
    ):
        raise InputError(f"a few rows name the point {strays[0]!r}, which is unknown; correct or remove them")
    places = np.full(len(labels), -1)
    places[np.array(named)[order]] = np.arange(len(named))
    # Where the other columns do not tell two people apart, a point's second row starts the second person.
    owner = _groups(len(point), *table.codes.values())[1]
    repeat = _occurrence(owner * len(labels) + point)
    firsts, person = _groups(len(point), owner, repeat)
    check_rows("it", len(firsts), MAX_POSES)
    rows_used = places[point] >= 0
    if repeat.any() and len(set(np.bincount(person[rows_used])) - {0}) > 1:
        raise InputError("several people share a frame and some lack rows; add a person column to tell them apart")
    values = np.full((len(firsts), len(named), table.numbers.shape[1]), np.nan, np.float32)
    values[person[rows_used], places[point[rows_used]]] = table.numbers[rows_used]
    return Detections(
        "long CSV", point_names=names, **split_scores(values), **_identities(table.texts(firsts), len(firsts))
    )


def _groups(count: int, *columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that agree in all these columns of codes: each group's first row, and each row's group."""
    firsts, group = np.zeros(1, np.int64), np.zeros(count, np.int64)
    for codes in columns:
        _, firsts, group = np.unique(group * (codes.max() + 1) + codes, return_index=True, return_inverse=True)
    return firsts, group


def _occurrence(keys: np.ndarray) -> np.ndarray:
    """How many earlier rows have the same key."""
    order, counts = np.argsort(keys, kind="stable"), np.empty_like(keys)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts


def _bare(rows: Iterator[Row], first: list[str], above: list[str]) -> Detections:
    width = len(first) - (len(first) not in _BARE_SHAPES and not first[-1].strip())  # a separator may end each row
    if sum(map(bool, above)) > width // 2 or width not in _BARE_SHAPES:
        raise InputError(f"its {width} columns need a header that says which is which, such as frame, x0, y0, x1, y1")
    table = read_columns(rows, [""] * width, range(width), {})
    count = len(table.numbers)
    if count > 2 and (np.diff(table.numbers[:, 0]) == 1).all():
        raise InputError("its first column counts like a frame number; add a header such as frame, x0, y0, x1, y1")
    return Detections(
        "CSV", **split_scores(table.numbers.reshape(count, *_BARE_SHAPES[width])), **_identities({}, count)
    )


def _deeplabcut(rows: Iterator[Row]) -> Detections:
    header: dict[str, list[str]] = {}
    for _, cells in itertools.islice(rows, 3):
        header[cells[0].strip().lower()] = [cell.strip() for cell in cells]
        if "coords" in header:
            break
    if set(header) - {"individuals"} != {"bodyparts", "coords"}:
        raise InputError(
            f"its rows after scorer are {list(header)}; expected DeepLabCut's individuals, bodyparts, coords"
        )
    axes = [
        ["x", "y", "likelihood"].index(c) if c in ("x", "y", "likelihood") else -1
        for c in map(str.lower, header["coords"])
    ]
    numeric = [column for column, axis in enumerate(axes) if axis >= 0]
    owners = header.get("individuals", [""] * len(axes))
    people, names = (list(dict.fromkeys(row[column] for column in numeric)) for row in (owners, header["bodyparts"]))
    table = read_columns(rows, header["coords"], numeric, {"frame": numeric[0] - 1})
    count = len(table.numbers)
    check_rows("it", count * len(people), MAX_POSES)
    values = np.full((count, len(people), len(names), max(axes) + 1), np.nan, np.float32)
    for n, column in enumerate(numeric):
        place = people.index(owners[column]), names.index(header["bodyparts"][column]), axes[column]
        values[(slice(None), *place)] = table.numbers[:, n]
    fields = _identities(table.texts(), count)
    return Detections(
        "DeepLabCut",
        frame=fields["frame"].repeat(len(people)),
        frame_names=fields["frame_names"],
        track=np.tile(np.arange(len(people)), count),
        track_names=dict(enumerate(people)) if "individuals" in header else {},
        point_names=names,
        **split_scores(values.reshape(-1, *values.shape[2:])),
    )
