"""Our checkpoint: a safetensors file whose metadata holds the config, the skeleton and the normalisation."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from graformer_deploy.bundle.config import ModelConfig
from graformer_deploy.bundle.directory import CHECKPOINT, Bundle
from graformer_deploy.bundle.manifest import Version
from graformer_deploy.errors import InputError, first_line
from graformer_deploy.model.network import ADJACENCY_EPSILON, GraFormer
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.system.files import write_whole

FORMAT_VERSION = 2
MAX_BYTES = 2**31
_METADATA_KEY = "graformer"


@dataclass
class Checkpoint:
    network: GraFormer
    normalisation: Normalisation
    assumed: list[str] = field(default_factory=list)
    """What the file did not store and no flag gave."""


class _Header(Version):
    config: ModelConfig
    skeleton: Skeleton
    normalisation: Normalisation


def checkpoint_bytes(checkpoint: Checkpoint) -> bytes:
    network = checkpoint.network
    header = _Header(FORMAT_VERSION, network.config, network.skeleton, checkpoint.normalisation)
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    return safetensors.torch.save(weights, {_METADATA_KEY: msgspec.json.encode(header).decode()})


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    write_whole(path, checkpoint_bytes(checkpoint))


def network_in(bundle: Bundle) -> GraFormer:
    """The unfolded network that a bundle was compiled from."""
    weights = safetensors.torch.load(bundle.checkpoint)
    return build_network(bundle.manifest.config, bundle.manifest.skeleton, weights, Path(CHECKPOINT))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A safetensors file's tensors and metadata. The library's own reader cannot open a name that is not UTF-8."""
    content = path.read_bytes()
    tensors = safetensors.torch.load(content)  # which checks the header: its length in 8 bytes, and then JSON
    header = content[8 : 8 + int.from_bytes(content[:8], "little")]
    return tensors, msgspec.json.decode(header).get("__metadata__") or {}


def read_checkpoint(path: Path) -> Checkpoint:
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} is {size:,} bytes, and no GraFormer checkpoint is over {MAX_BYTES:,}")
    try:
        weights, metadata = read_tensors(path)
        text = metadata.get(_METADATA_KEY)
        if text is None:
            raise InputError(f"{path} is a safetensors file of another program; expected a GraFormer checkpoint")
        if (version := msgspec.json.decode(text, type=Version).format_version) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}; this gfdeploy reads up to {FORMAT_VERSION}")
        header = msgspec.json.decode(text, type=_Header)
    except (safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is truncated or is not a checkpoint: {first_line(error)}") from None
    return Checkpoint(build_network(header.config, header.skeleton, weights, path), header.normalisation)


def build_network(config: ModelConfig, skeleton: Skeleton, weights: dict[str, Tensor], path: Path) -> GraFormer:
    """The network with these weights, refused if it could not give finite poses."""
    if len(config.layers) * config.width**2 > sum(tensor.numel() for tensor in weights.values()):  # before allocating
        raise InputError(f"{path} claims {config.blocks} blocks of width {config.width}, and holds far fewer weights")
    with torch.random.fork_rng(devices=[]):
        network = GraFormer(config, skeleton)
    expected = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    for name in sorted(expected.keys() | weights.keys()):
        shape = tuple(weights[name].shape) if name in weights else None
        if shape != expected.get(name):
            raise InputError(f"{path}: the weight {name} has shape {shape}; expected {expected.get(name)}")
        if not weights[name].float().isfinite().all():
            raise InputError(f"{path}: the weight {name} holds NaN or infinity; use a checkpoint from before that")
        if name.endswith("adjacency") and (lowest := weights[name].sum(dim=0).min()) + ADJACENCY_EPSILON <= 0:
            raise InputError(
                f"{path}: the learned adjacency {name} has a negative column sum ({lowest:.3g}), "
                "which makes every output NaN; use a checkpoint from before that"
            )
    network.load_state_dict(weights)
    return network.eval()
