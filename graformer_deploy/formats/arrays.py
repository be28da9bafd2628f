"""npy and npz files, read without trusting their headers or running their pickles."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from graformer_deploy.errors import InputError, first_line
from graformer_deploy.formats.unpickle import unpickle

MAX_BYTES = 4 * 2**30
NPY_MAGIC = b"\x93NUMPY"


def read_arrays(path: Path, max_rows: float = math.inf) -> dict[str, np.ndarray]:
    """The arrays of an npz file by name, or that of an npy file under the name `arr_0`."""
    with path.open("rb") as file:
        try:
            if file.read(len(NPY_MAGIC)) == NPY_MAGIC:
                file.seek(0)
                return {"arr_0": _read(file, path.stat().st_size, path, max_rows)}
            with zipfile.ZipFile(file) as archive:
                members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
                check_size(path, sum(member.file_size for member in members))
                return {m.filename[:-4]: _read(archive.open(m), m.file_size, path, max_rows) for m in members}
        except InputError:
            raise
        except (ValueError, EOFError, OSError, RuntimeError, SyntaxError, TypeError, *_FORMAT_ERRORS) as error:
            raise InputError(f"{path} is damaged or is not a NumPy file: {first_line(error)}") from None


_FORMAT_ERRORS = zipfile.BadZipFile, zlib.error, tokenize.TokenError


def check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds {size:,} bytes and the limit is {MAX_BYTES:,}; split it")


def check_rows(path: object, rows: int, limit: float) -> None:
    if rows > limit:
        raise InputError(f"{path} holds {rows:,} poses and the limit is {limit:,}; split it")


def _read(stream: IO[bytes], size: int, path: Path, max_rows: float) -> np.ndarray:
    header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(stream)
    check_rows(path, math.prod(shape[:-2]), max_rows)
    check_size(path, size)
    if dtype.hasobject:
        return np.asarray(unpickle(stream.read(), path))
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise InputError(f"{path} is truncated: an array claims the shape {shape} in {size:,} bytes")
    stream.seek(0)
    return npy.read_array(stream)
