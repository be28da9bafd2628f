"""The flags for importing an official checkpoint."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ImportOptions:
    """What an official file does not store. None takes the usual value, where there is one."""

    heads: int | None = None
    skeleton: str | None = None
    units: str | None = None
    """Of the outputs: `m` or `mm`."""
    normalisation: str | None = None
    """Of the inputs: `image` for the official one, or `pixels:WxH` for raw pixels in images of that size."""
    pose_radius: float | None = None
    """See `Normalisation.radius`."""
