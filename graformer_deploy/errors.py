"""The errors a user can meet. Each message names what was received, what was expected and what to do."""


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
