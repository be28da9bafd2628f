"""How the manifest describes a file of machine code for a CPU."""

from msgspec import Struct

from graformer_deploy.system.processor import Instructions


class MachineCode(Struct):
    """The file starts with code that runs at any page-aligned address. Its constants follow."""

    instructions: Instructions
    code_bytes: int
    """A multiple of 64. The constants start here."""
    entries: dict[str, int]
    """Where each function starts, by name."""
    scratch_bytes: int = 0
    """The working memory that one call needs, aligned to 64 bytes."""
    arithmetic: str = "FP32"
    """Of the GEMMs with weights, in words for the user."""
