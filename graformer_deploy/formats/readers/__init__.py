"""Reading any detector's file. The format is told from the content."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graformer_deploy.errors import InputError, first_line
from graformer_deploy.formats.arrays import NPY_MAGIC, NPZ_MAGIC, check_rows, check_size, read_arrays
from graformer_deploy.formats.detections import MAX_POSES, Detections
from graformer_deploy.formats.readers.csv_formats import read_csv
from graformer_deploy.formats.readers.json_formats import read_json
from graformer_deploy.formats.readers.numpy_formats import from_arrays
from graformer_deploy.formats.readers.ultralytics_txt import is_label_line, read_labels


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with a file's content leaves as one error that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, nor a NumPy file; save it as UTF-8") from None
    except KeyError as error:
        raise InputError(f"{path}: a record has no {error}") from None
    except (TypeError, ValueError, IndexError, AttributeError, OverflowError, csv.Error) as error:
        raise InputError(f"{path} is not laid out as its format should be: {first_line(error)}") from None


def beginning(path: Path) -> bytes:
    if not path.exists():
        raise InputError(f"there is no file or folder {path}")
    with path.open("rb") as file:
        return file.read(2**16)


def is_numpy(path: Path) -> bool:
    return not path.is_dir() and beginning(path).startswith((NPY_MAGIC, NPZ_MAGIC + b"\x03\x04", NPZ_MAGIC + b"\x05"))


def read_raw(path: Path, hands: bool = False) -> Detections:
    """The file's own points, in its own order and units. A folder holds a JSON or txt file for each frame."""
    with reading(path):
        found = _read_folder(path, hands) if path.is_dir() else _read_file(path, hands)
        check_rows(path, len(found), MAX_POSES)
        return found


def _read_file(path: Path, hands: bool) -> Detections:
    if is_numpy(path):
        return from_arrays(read_arrays(path, MAX_POSES))
    check_size(path, path.stat().st_size)
    text = beginning(path).decode("utf-8-sig", "ignore").replace("\0", "").lstrip()
    if not text:
        raise InputError("it is empty")
    if re.search(r'\A(\{|\[\s*[][])|\{\s*"', text[:2000]):
        return read_json([path], hands)
    return read_labels([path]) if is_label_line(text.splitlines()[0]) else read_csv(path)


def _read_folder(path: Path, hands: bool) -> Detections:
    files = sorted(file for file in path.iterdir() if not file.name.startswith("."))
    check_size(path, sum(file.stat().st_size for file in files))
    if documents := [file for file in files if file.suffix.lower() == ".json"]:
        return read_json(documents, hands)
    if labels := [file for file in files if file.suffix.lower() == ".txt" and file.name != "classes.txt"]:
        return read_labels(labels)
    raise InputError("the folder holds no .json or .txt files")
