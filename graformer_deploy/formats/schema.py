"""What a file's numbers mean, and how each part of that is known."""

from dataclasses import dataclass, field, replace
from typing import Any

from graformer_deploy.formats.hints import Hints
from graformer_deploy.pose.skeleton import BODY16, Skeleton

FLAG, FILE, GUESS, DEFAULT = "flag", "file", "guess", "default"


@dataclass(frozen=True)
class Schema(Hints):
    """The hints, with the rest filled in by `formats.infer`. A field that does not apply to the file stays None."""

    skeleton: Skeleton = BODY16  # the model's
    format: str = ""
    points: int | None = None  # for each person, in one list of everybody's; `--layout` gives it
    usual_layouts: tuple[str, ...] | None = None  # None unless it is a known detector's own format
    sources: dict[str, str] = field(default_factory=dict)  # by field: one of the four above, or a detector's name

    @classmethod
    def of(cls, hints: Hints, skeleton: Skeleton, format_name: str) -> "Schema":
        given = {name: FLAG for name, value in vars(hints).items() if value is not None and name != "size_check"}
        return cls(**vars(hints), skeleton=skeleton, format=format_name, sources=given)

    def settled(self, source: str, **fields: Any) -> "Schema":
        """With those of these fields that are still open."""
        new = {name: value for name, value in fields.items() if getattr(self, name) is None and value is not None}
        return replace(self, **new, sources=self.sources | dict.fromkeys(new, source))

    def flags(self, source: str | None = None) -> dict[str, str]:
        """By field, the flag that would say the same: for every field that is settled, or for those of one source."""
        names = [
            name for name in self.sources if source in (None, self.sources[name]) and name not in ("camera", "points")
        ]
        return {name: _flag(name.replace("_", "-"), getattr(self, name)) for name in names}


def _flag(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    if name == "image-size":
        return f"--{name} {value[0]:.0f}x{value[1]:.0f}"
    return f"--{name} {','.join(value) if isinstance(value, tuple) else value}"
