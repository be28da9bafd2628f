"""Parsing a file of 2D points into `Rows`. Its content tells which reader it needs: arrays, a tree or a table."""

import gc
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.arrays import NPY_MAGIC, check_rows, check_size, read_arrays
from graformer_deploy.formats.readers.foreign import refuse_foreign
from graformer_deploy.formats.readers.numpy_arrays import points_key, read_named_arrays
from graformer_deploy.formats.readers.rows import MAX_POSES, Rows
from graformer_deploy.formats.readers.tables import read_table
from graformer_deploy.formats.readers.trees import read_tree
from graformer_deploy.formats.readers.trees.parse import parse_json
from graformer_deploy.formats.readers.trees.tabular import columns_as_records, records_as_csv
from graformer_deploy.formats.readers.ultralytics_txt import is_label_line, read_labels
from graformer_deploy.formats.unpickle import unpickle
from graformer_deploy.system.files import printable

_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_NPZ = re.compile(rb"PK\x03\x04.{26}[^\x00]{1,300}?\.npy|PK\x05", re.DOTALL)
_JSON = re.compile(r'\A(\{|\[\s*([][{"\d-]|null|NaN))|\A.{0,200}\{\s*"\w', re.DOTALL)


def parse(path: Path, hands: bool = False) -> Rows:
    """A file's own numbers, in its own order and units.

    Args:
        path: A file, or a folder that holds a JSON, txt or npy file for each frame.
        hands: Whether to choose hands over the body, where the file holds both.
    """
    with _collector_paused():
        return _read_folder(path, hands) if path.is_dir() else _read_file(path, hands)


def is_numpy(path: Path) -> bool:
    start = b"" if path.is_dir() else _beginning(path)
    return start.startswith(NPY_MAGIC) or _NPZ.match(start) is not None


def read_numpy(arrays: dict[str, np.ndarray], hands: bool) -> Rows:
    """The arrays of an npy or npz file, which may hold pickled lists and dicts."""
    if (key := points_key(arrays)) is not None:
        return read_named_arrays(arrays, key)
    content = {
        name: array.tolist() if array.dtype.hasobject or not array.ndim else array for name, array in arrays.items()
    }
    return _read_objects(content.get("arr_0", content) if len(content) == 1 else content, hands, "NumPy")


def _beginning(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    with path.open("rb") as file:
        return file.read(2**16)


def _read_file(path: Path, hands: bool) -> Rows:
    if is_numpy(path):
        return read_numpy(read_arrays(path, MAX_POSES), hands)
    check_size(path, path.stat().st_size)
    start = _beginning(path)
    if _PICKLE.match(start):
        return _read_objects(unpickle(path.read_bytes(), path), hands, "pickle")
    text = start.decode(json.detect_encoding(start), "replace").lstrip()
    if not text:
        raise InputError("it is empty")
    if _JSON.match(text):
        content = path.read_bytes()
        if len(content) > 64 * MAX_POSES:  # a shorter file cannot hold too many
            check_rows("it", content.count(b'"keypoints"'), MAX_POSES)
        return _read_tree_or_records(parse_json(content, path.name), hands)
    refuse_foreign(start)
    if is_label_line(text.splitlines()[0]):
        return read_labels([path])
    with path.open(encoding="utf-8-sig", errors="backslashreplace") as file:
        return read_table(file, hands)


def _read_tree_or_records(tree: Any, hands: bool) -> Rows:
    tree = columns_as_records(tree)
    table = records_as_csv(tree)
    return read_tree(tree, hands) if table is None else read_table(table, hands)


def _read_objects(content: Any, hands: bool, format_name: str) -> Rows:
    """What a pickle held."""
    arrays = content if isinstance(content, dict) else {"arr_0": content}
    is_plain = all(isinstance(name, str) for name in arrays) and "frame_dir" not in arrays
    if is_plain and (key := points_key(arrays)) is not None:
        return replace(read_named_arrays(arrays, key), format=format_name)
    return replace(_read_tree_or_records(content, hands), format=format_name)


def _read_folder(path: Path, hands: bool) -> Rows:
    files = sorted(file for file in path.iterdir() if not file.name.startswith(".") and file.is_file())
    documents, labels, arrays = (
        [file for file in files if file.suffix.lower() == suffix and file.name != "classes.txt"]
        for suffix in (".json", ".txt", ".npy")
    )
    chosen = max(documents, labels, arrays, key=len)
    check_size(path, sum(file.stat().st_size for file in chosen))
    if not chosen:
        raise InputError("the folder holds no .json, .txt or .npy files; a table or an npz is lifted one at a time")
    if chosen is labels:
        return read_labels(labels)
    if chosen is arrays:
        tree = {printable(file.name): read_arrays(file, MAX_POSES).get("arr_0") for file in arrays}
        return replace(read_tree(tree, hands), format="NumPy")
    return read_tree({printable(file.name): parse_json(file.read_bytes(), file.name) for file in documents}, hands)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A parsed file holds no cycles, and looking for them would take as long as the parsing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
