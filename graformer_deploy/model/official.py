"""Checkpoints of the authors' implementation, read as weights only."""

import pickle
import re
import warnings
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.errors import InputError, first_line
from graformer_deploy.model.checkpoint import MAX_BYTES, Checkpoint, build_network
from graformer_deploy.model.network import GraFormer
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.pose.geometry import Normalisation
from graformer_deploy.pose.skeleton import Skeleton, parse_skeleton, skeleton_with

# A person about 5 m from cameras like Human3.6M's, in whole-image coordinates.
_H36M_RADIUS, _H36M_CENTRE = 0.2, (0.0, -0.05)
_UNUSED_PREFIX = "temb."  # DiffPose's GraFormer stores a time embedding that it never runs

# `error` and `lr` are often NumPy scalars. NumPy 1 and 2 pickle them under different names.
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_SCALARS: list = [
    (_SCALAR, "numpy.core.multiarray.scalar"),
    (_SCALAR, "numpy._core.multiarray.scalar"),
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]


def read_official(path: Path, options: ImportOptions, describing: bool) -> Checkpoint:
    """A checkpoint that the authors' code, or a fork of it, saved with `torch.save`.

    Args:
        path: The file.
        options: What such a file does not store.
        describing: Whether the model will only be described, in which case a hand model needs no options.
    """
    state = _state_dict(path)
    try:
        terms, _, _, width = state["gconv_input.weight"].shape
        joints = len(state["atten_layers.0.feed_forward.A_hat"])
        blocks = sum(name.endswith("A_hat") for name in state)
        assumed = [] if options.heads else ["4 heads (--heads)"]
        dropout = next((preset.dropout for preset in PRESETS.values() if preset.width == width), 0.25)
        config = ModelConfig(blocks, width, options.heads or 4, dropout, order=terms - 1)
        weights = _rename(state, blocks)
    except InputError:
        raise
    except (KeyError, ValueError, RuntimeError, IndexError, TypeError) as error:
        cause = f"it has no weight {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path} is not a GraFormer checkpoint: {cause}") from None
    if foreign := [name for name in state if not name.startswith(_UNUSED_PREFIX)]:
        raise InputError(f"{path} holds weights that GraFormer does not have, such as {min(foreign)}")
    skeleton = _skeleton(joints, options, assumed)
    network = build_network(config, skeleton, weights, path)
    if joints == 21 and not (describing or (options.units and options.normalisation)):
        raise InputError(
            "hand checkpoints differ in what they take and give, and do not store it; "
            "add --units m|mm and --normalisation image|pixels:WxH"
        )
    _convert_conventions(network, options, assumed)
    radius = _H36M_RADIUS if options.pose_radius is None else options.pose_radius
    centre = _H36M_CENTRE if skeleton.is_body else (0.0, 0.0)
    if options.pose_radius is None:
        assumed.append(f"training poses of radius {_H36M_RADIUS} in whole-image coordinates (--pose-radius)")
    return Checkpoint(network, Normalisation("image", radius, centre), assumed)


def _state_dict(path: Path) -> dict[str, Tensor]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                    raise ValueError(f"it unpacks to {size:,} bytes and the limit is {MAX_BYTES:,}")
        with torch.serialization.safe_globals(_NUMPY_SCALARS), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            content = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"holds pickled code ({refused[1]}), which is never run; save only the state_dict"
        else:
            cause = "is not a checkpoint; expected .safetensors from gfdeploy or an official .pth.tar"
        raise InputError(f"{path} {cause}") from None
    except Exception as error:  # torch raises a dozen kinds on a damaged file
        raise InputError(f"{path} is truncated or is not a checkpoint: {first_line(error).split('. ')[0]}") from None
    if isinstance(content, list | tuple) and content:  # DiffPose saves [weights, optimiser, epoch, step]
        content = content[0]
    state = content.get("state_dict", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        raise InputError(f"{path} holds a {type(content).__name__}; expected a GraFormer state dict")
    tensors = {str(name).removeprefix("module."): value for name, value in state.items() if isinstance(value, Tensor)}
    if sum(tensor.numel() for tensor in tensors.values()) > MAX_BYTES // 4:  # strides can claim more than is stored
        raise InputError(f"{path} claims weights of more than {MAX_BYTES:,} bytes")
    return tensors


def _rename(state: dict[str, Tensor], blocks: int) -> dict[str, Tensor]:
    """Take each weight out of `state`, under our name for it."""
    weights = {}

    def conv(ours: str, theirs: str) -> None:
        weights[f"{ours}.weight"] = state.pop(f"{theirs}.weight").flatten(0, 2)
        weights[f"{ours}.bias"] = state.pop(f"{theirs}.bias").flatten()

    conv("input", "gconv_input")
    conv("output", "gconv_output")
    for block in range(blocks):
        attention, forward, graph = (f"layers.{3 * block + n}" for n in range(3))
        theirs = f"atten_layers.{block}"
        for n, ours in enumerate((attention, forward)):
            weights[f"{ours}.norm.gain"] = state.pop(f"{theirs}.sublayer.{n}.norm.a_2")
            weights[f"{ours}.norm.bias"] = state.pop(f"{theirs}.sublayer.{n}.norm.b_2")
        for part in ("weight", "bias"):
            *qkv, out = (state.pop(f"{theirs}.self_attn.linears.{n}.{part}") for n in range(4))
            weights[f"{attention}.qkv.{part}"], weights[f"{attention}.out.{part}"] = torch.cat(qkv), out
            weights[f"{forward}.up.{part}"] = state.pop(f"{theirs}.feed_forward.gconv1.fc.{part}")
            weights[f"{forward}.down.{part}"] = state.pop(f"{theirs}.feed_forward.gconv2.fc.{part}")
        weights[f"{forward}.adjacency"] = state.pop(f"{theirs}.feed_forward.A_hat")
        conv(f"{graph}.first", f"gconv_layers.{block}.gconv1.gconv")
        conv(f"{graph}.second", f"gconv_layers.{block}.gconv2.gconv")
    return weights


def _skeleton(joints: int, options: ImportOptions, assumed: list[str]) -> Skeleton:
    skeleton = parse_skeleton(options.skeleton) if options.skeleton else skeleton_with(joints)
    if skeleton is None or skeleton.joints != joints:
        raise InputError(f"the checkpoint has {joints} joints; give a skeleton of that many, as --skeleton 0-1,1-2,...")
    if not options.skeleton:
        assumed.append(f"the {skeleton.name} skeleton (--skeleton)")
    return skeleton


@torch.no_grad()
def _convert_conventions(network: GraFormer, options: ImportOptions, assumed: list[str]) -> None:
    """Change the end layers so that every model takes whole-image coordinates and gives metres."""
    if options.units not in (None, "m", "mm"):
        raise InputError(f"units are {options.units!r}; expected m or mm")
    if options.units == "mm":
        network.output.weight.div_(1000)
        network.output.bias.div_(1000)
    if options.normalisation not in (None, "image"):
        size = re.fullmatch(r"pixels:([1-9]\d*)x([1-9]\d*)", options.normalisation or "")
        if size is None:
            raise InputError(f"normalisation is {options.normalisation!r}; expected image or pixels:WxH")
        centre = torch.tensor([int(size[1]), int(size[2])]) / 2
        # The basis takes a constant to a constant, so the image's centre becomes part of the bias.
        network.input.bias.copy_(network.input(centre.expand(1, network.skeleton.joints, 2))[0, 0])
        network.input.weight.mul_(centre[0])
    if not options.units:
        assumed.append("outputs in metres (--units)")
    if not options.normalisation:
        assumed.append("whole-image normalisation (--normalisation)")
