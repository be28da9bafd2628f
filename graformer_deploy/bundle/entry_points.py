"""How the manifest describes the generated functions, and the probes that try them. docs/formats.md has the rules."""

import struct
from collections.abc import Callable, Collection, Mapping
from operator import itemgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from graformer_deploy.errors import UnavailableError

VERSION = 1
"""Of every entry point so far. It changes when an argument or a section changes its meaning, and not its place."""

_STRUCT_LETTERS = {"pointer": "Q", "i64": "q", "u64": "Q", "u32": "I", "u8": "B", "f64": "d", "f32": "f"}


class Argument(NamedTuple):
    name: str
    type: str


class Section(NamedTuple):
    """A part of a workspace, with `length` values for each person."""

    name: str
    type: str
    length: int


class EntryPoint(Struct, frozen=True):
    version: int
    passed: Literal["record", "direct"]
    """Whether the function takes the address of a record that holds the arguments, or takes them itself."""
    arguments: list[Argument]
    workspace: list[Section] = []

    @classmethod
    def of(
        cls, passed: Literal["record", "direct"], types: Mapping[str, str], workspace: Collection[Section] = ()
    ) -> "EntryPoint":
        """From the arguments' types by name, in order."""
        return cls(VERSION, passed, [Argument(*each) for each in types.items()], list(workspace))

    def ordering(self, known: Collection[str]) -> Callable[[Mapping], tuple]:
        """What puts arguments that are given by name in this function's order. `known` are those that a loader has."""
        names = [name for name, _ in self.arguments]
        if self.version != VERSION or not set(names) <= set(known):
            raise UnavailableError("the bundle's code is called in a way that this release lacks; upgrade gfdeploy")
        return itemgetter(*names)

    def record(self) -> struct.Struct:
        """The arguments as a C struct."""
        return struct.Struct("".join(_letter(kind) for _, kind in self.arguments))

    def offsets(self) -> list[int]:
        """Where each argument is in `record`."""
        letters = self.record().format
        return [struct.calcsize(letters[: n + 1]) - struct.calcsize(letter) for n, letter in enumerate(letters)]


class Workspace:
    """One block of memory, since each array that is made and addressed costs Python a microsecond.

    Its sections lie end to end, so each starts at the number of people times its entry in `starts`.
    """

    def __init__(self, sections: Collection[Section]) -> None:
        self.row_bytes = {name: length * struct.calcsize(_letter(kind)) for name, kind, length in sections}
        self.starts, self.bytes_each = {}, 0
        for name, size in self.row_bytes.items():
            self.starts[name] = self.bytes_each
            self.bytes_each += size


class Column(NamedTuple):
    """`length` floats of each row of the probes."""

    name: str
    length: int
    tolerance: float | None
    """How far a result may be from it. None if it is an input."""


class LiftProbes(Struct, frozen=True):
    """A table of inputs for the CPU's pre-processing, post-processing and smoothing, and of all that they must give."""

    file: str
    layout: str
    rows: int
    columns: list[Column]


NETWORK = EntryPoint.of(
    "direct", {"inputs": "pointer", "poses": "pointer", "count": "i64", "constants": "pointer", "scratch": "pointer"}
)
"""The CPU kernel's. Format 2 has the same, and does not record it."""


def _letter(kind: str) -> str:
    if kind not in _STRUCT_LETTERS:
        raise UnavailableError(f"the bundle's code takes a {kind}, which this release lacks; upgrade gfdeploy")
    return _STRUCT_LETTERS[kind]
