"""Reading pickles that hold only arrays and plain containers. Nothing that a file names is ever imported or called."""

import io
import math
import pickle
import pickletools
from typing import Any

import numpy as np

from graformer_deploy.errors import InputError, first_line


class _Dtype:
    """NumPy's own class would accept a state that makes it read bytes as pointers."""

    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufSUO":
            raise pickle.UnpicklingError(f"it holds an array of type {code}")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        *_, shape, kind, fortran, data = state
        if len(data) != math.prod(shape) * (1 if kind.dtype.hasobject else kind.dtype.itemsize):
            raise pickle.UnpicklingError(f"an array claims the shape {shape}, which its data does not fill")
        super().__setstate__((1, shape, kind.dtype, fortran, data))


def _from_buffer(data: bytes | str, kind: _Dtype, shape: tuple[int, ...] = (), order: Any = "C") -> Any:
    raw = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw, kind.dtype).reshape(shape, order=order)[()]


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): None,  # only ever an argument of `_reconstruct`
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: _Array(0),
    ("numpy.core.multiarray", "scalar"): lambda kind, data: _from_buffer(data, kind).item(),
    ("numpy.core.numeric", "_frombuffer"): lambda *parts: _from_buffer(*parts).view(_Array),
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),  # bytes, in protocol 2
    ("__builtin__", "bytes"): lambda: b"",
    ("collections", "OrderedDict"): lambda items=(): dict(items),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core"), name
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it holds pickled code ({module}.{name}), which is never run")
        stand_in = _STAND_INS[key]
        return stand_in and (lambda *arguments: stand_in(*arguments))  # a new object, so a file cannot alter ours


def unpickle(content: bytes, name: object) -> Any:
    try:
        # A dry run: it fails on a length past the end of the data, and shows an index that would allocate gigabytes.
        for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count:
                raise pickle.UnpicklingError("its memo is corrupt")
        return _Unpickler(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:  # a damaged pickle can raise anything
        raise InputError(f"{name} is not a pickle of arrays and plain containers: {first_line(error)}") from None
