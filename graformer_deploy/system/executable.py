"""Memory that machine code can run from. It is never writable and executable at once."""

import ctypes
import mmap
import os
import sys
import weakref

from graformer_deploy.errors import UnavailableError

_FORBIDDEN = "this system does not let generated code run ({})"

if sys.platform == "win32":
    _MEM_COMMIT_AND_RESERVE, _MEM_RELEASE = 0x3000, 0x8000
    _PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20

    class ExecutablePages:
        """A copy of `content` at the page-aligned address `start`, for as long as this object lives."""

        def __init__(self, content: bytes) -> None:
            kernel, size = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_size_t(len(content))
            kernel.VirtualAlloc.restype = ctypes.c_void_p
            self.start: int = kernel.VirtualAlloc(None, size, _MEM_COMMIT_AND_RESERVE, _PAGE_READWRITE)
            if not self.start:
                raise MemoryError
            start, old_protection = ctypes.c_void_p(self.start), ctypes.c_ulong()
            release = weakref.finalize(self, kernel.VirtualFree, start, ctypes.c_size_t(0), _MEM_RELEASE)
            release.atexit = False  # a daemon thread may still be in the code as Python exits
            ctypes.memmove(start, content, len(content))
            if not kernel.VirtualProtect(start, size, _PAGE_EXECUTE_READ, ctypes.byref(old_protection)):
                raise UnavailableError(_FORBIDDEN.format(ctypes.FormatError(ctypes.get_last_error())))

else:

    class ExecutablePages:
        """A copy of `content` at the page-aligned address `start`, for as long as this object lives."""

        def __init__(self, content: bytes) -> None:
            self._pages = mmap.mmap(-1, len(content), mmap.MAP_PRIVATE)
            self._pages.write(content)
            self.start: int = ctypes.addressof(ctypes.c_char.from_buffer(self._pages))
            protect = ctypes.CDLL(None, use_errno=True).mprotect
            if protect(ctypes.c_void_p(self.start), ctypes.c_size_t(len(content)), mmap.PROT_READ | mmap.PROT_EXEC):
                raise UnavailableError(_FORBIDDEN.format(os.strerror(ctypes.get_errno())))
