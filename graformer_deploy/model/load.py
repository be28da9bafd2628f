"""Opening a model by name or path."""

from pathlib import Path

from graformer_deploy.bundle.directory import read_bundle
from graformer_deploy.errors import InputError
from graformer_deploy.model.checkpoint import Checkpoint, network_in, read_checkpoint
from graformer_deploy.model.official import read_official
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.system.builtin import BUILTIN_MODELS, model_path


def load_model(model: str | Path, options: ImportOptions | None = None, describing: bool = False) -> Checkpoint:
    """A built-in model, a bundle's, our checkpoint or an official one, told apart by content.

    When only `describing` it, a hand model needs no flags.
    """
    path, options = model_path(model), options or ImportOptions()
    if not path.exists():
        raise InputError(f"there is no file {model}, nor a built-in model of that name ({', '.join(BUILTIN_MODELS)})")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(9)[8:] != b"{":  # safetensors begins with a length, then JSON
                return read_official(path, options, describing)
    if options != ImportOptions():
        raise InputError(
            f"{model} stores its own skeleton, heads and normalisation; those flags are for official files"
        )
    if path.is_file():
        return read_checkpoint(path)
    bundle = read_bundle(path)
    return Checkpoint(network_in(bundle), bundle.manifest.normalisation)
