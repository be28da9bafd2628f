"""The errors a user can meet. Each message names what was received, what was expected and what to do."""

import importlib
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
