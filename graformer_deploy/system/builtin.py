"""The models that ship in the package."""

from pathlib import Path

ASSETS = Path(__file__).parents[1] / "assets"
BUILTIN_MODELS = ("body", "body-small", "body-feet", "hand")
DEFAULT_BUNDLE = Path("graformer-bundle")


def model_path(model: str | Path) -> Path:
    """Where a built-in name or a path leads. A name wins; write `./body` for a file or directory called that."""
    return ASSETS / f"{model}.safetensors" if model in BUILTIN_MODELS else Path(model)
