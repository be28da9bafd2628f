"""The errors a user can meet. Each message names what was received, what was expected and what to do."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class GraformerError(Exception):
    """Base of every error that this package raises on purpose."""

    exit_status = 2


class InputError(GraformerError, ValueError):
    """A file, array or option cannot be used."""


class UnavailableError(GraformerError, RuntimeError):
    """This machine lacks a package, a driver or a device, or a target does not support the model."""


class CheckError(GraformerError, RuntimeError):
    """A result is outside its budget."""

    exit_status = 1


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Our errors about a file's content leave with its name. Any other error is a bug, and leaves as it is."""
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(path) in str(error) else f"{path}: {error}") from None


@contextmanager
def parsing(problem: str, *errors: type[Exception]) -> Iterator[None]:
    """Around a call of a library's parser, and nothing more: these errors of its own are the input's fault."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        raise InputError(f"{problem}: {first_line(error)}") from None


def require(module: str, remedy: str) -> ModuleType:
    """Import an optional package, or say how to get it."""
    try:
        return importlib.import_module(module)
    except Exception as error:  # NVIDIA's packages raise all kinds when a library or the driver is absent
        absent = isinstance(error, ModuleNotFoundError) and module.startswith(error.name or module)
        cause = "is not installed" if absent else f"fails to import ({first_line(error)})"
        raise UnavailableError(f"{module} {cause}; {remedy}") from None


def install_extra(extra: str) -> str:
    return f"install the `{extra}` extra: pip install '.[{extra}]' in the gfdeploy checkout"
