"""Loading generated machine code, with no linker: it is copied to fresh pages, which then become executable."""

import ctypes
import sys
from collections.abc import Callable

import numpy as np

from graformer_deploy.bundle.machine_code import MachineCode
from graformer_deploy.errors import UnavailableError
from graformer_deploy.system.executable import ExecutablePages
from graformer_deploy.system.processor import INSTRUCTION_NAMES, WINDOWS_SUFFIX, runnable_instructions


class LoadedCode:
    """A file of machine code, ready to call for as long as this object lives."""

    def __init__(self, content: bytes, layout: MachineCode) -> None:
        if layout.instructions not in runnable_instructions():
            raise UnavailableError(f"this processor cannot run {INSTRUCTION_NAMES[layout.instructions]} code")
        self._entries = layout.entries
        self._pages = ExecutablePages(content)
        self.constants = self._pages.start + layout.code_bytes
        """The address of what follows the code."""

    def function(self, name: str, arguments: int) -> Callable[..., None]:
        """A function whose arguments are all addresses or 64-bit integers. It releases the GIL while it runs."""
        if sys.platform == "win32":
            name += WINDOWS_SUFFIX
            if name not in self._entries:
                raise UnavailableError("the bundle's machine code is for Linux only; compile the bundle again")
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(self._pages.start + self._entries[name])


def address_of(array: np.ndarray) -> int:
    """Where a contiguous array starts."""
    try:
        # This takes a third of the time that NumPy's own way does.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type,unused-ignore]
    except (TypeError, ValueError):  # it is read-only or empty
        return array.ctypes.data
