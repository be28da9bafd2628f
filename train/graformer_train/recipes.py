"""What to train and how: the paper's recipes and ours, with overrides from a TOML file or flags."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from graformer_deploy.bundle.config import PRESETS, ModelConfig
from graformer_deploy.errors import InputError
from graformer_deploy.model.checkpoint import Checkpoint
from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.skeleton import Skeleton, named_skeleton, parse_skeleton

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]

_WARM_UP_STEPS = 200
_DECAYING_SHARE = 0.7
_FINE_TUNING_SLOWDOWN = 20  # at a recipe's own rate, a trained model first loses much of what it knows


class OwnSkeleton(Struct, frozen=True, forbid_unknown_fields=True):
    """A recipe's `[skeleton]` table. See `named_skeleton`."""

    name: str
    bones: tuple[tuple[str, str], ...]
    extends: str | None = None


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the paper's for Human3.6M."""

    model: ModelConfig = PRESETS["base"]
    skeleton: str | OwnSkeleton = "body16"
    """A built-in one's name, edges such as `0-1,1-2`, or named joints and bones."""
    dataset: str = "h36m"
    normalisation: Literal["image", "person"] = "image"
    epochs: Count = 100
    steps: Count | None = None
    """Takes the place of `epochs`."""
    batch_size: Count = 64
    """For each process."""
    loss: Literal["mse", "mpjpe"] = "mse"
    optimizer: Literal["adam", "muon"] = "adam"
    learning_rate: Positive = 1e-3
    weight_decay: Annotated[float, Meta(ge=0)] = 0.0
    clip_norm: Positive = 1.0
    schedule: Literal["staircase", "smooth", "linear"] = "staircase"
    """Times `decay` at each interval, the same spread over the steps, or a warm-up, a plateau and a line to zero."""
    decay: Annotated[float, Meta(gt=0, le=1)] = 0.9
    decay_steps: Count = 75_000
    decay_epochs: Count | None = None
    """Takes the place of `decay_steps`."""
    seed: Annotated[int, Meta(ge=0)] = 0
    save_steps: Count = 1000
    """Steps between validating, logging and saving."""

    def make_skeleton(self, start: Checkpoint | None = None) -> Skeleton:
        """The skeleton to train. A model to `start` from keeps its own, unless the recipe names joints and bones."""
        if isinstance(self.skeleton, str):
            return start.network.skeleton if start else parse_skeleton(self.skeleton)
        if self.skeleton.name in LAYOUTS:
            raise InputError(f"the skeleton is named {self.skeleton.name}, as a built-in layout is; rename it")
        return named_skeleton(self.skeleton.name, self.skeleton.bones, self.skeleton.extends)

    def rate_factor(self, step: int, steps: int, steps_an_epoch: int) -> float:
        """The share of `learning_rate` at this step of a run of `steps`."""
        if self.schedule == "linear":
            rising = (step + 1) / min(_WARM_UP_STEPS, steps / 4)
            falling = (steps - step) / (steps * _DECAYING_SHARE)
            return min(rising, 1.0, falling)
        intervals = step / (self.decay_epochs * steps_an_epoch if self.decay_epochs else self.decay_steps)
        return self.decay ** (math.floor(intervals) if self.schedule == "staircase" else intervals)


def _paper_hands(dataset: str, epochs: int) -> Recipe:
    model = replace(PRESETS["base"], convolution="semantic")
    return Recipe(model=model, skeleton="hand21", dataset=dataset, epochs=epochs, decay_epochs=30)


def _any_camera(model: ModelConfig, steps: int, batch_size: int, skeleton: str, dataset: str = "npz") -> Recipe:
    return Recipe(
        model=replace(model, dropout=0.0, inner_dropout=0.0, joint_bias=True),  # fresh views each step regularise
        skeleton=skeleton,
        dataset=dataset,
        normalisation="person",
        steps=steps,
        batch_size=batch_size,
        loss="mpjpe",
        optimizer="muon",
        learning_rate=2e-3,
        weight_decay=0.03,
        schedule="linear",
    )


RECIPES = {
    "h36m": Recipe(),
    "h36m-code": Recipe(schedule="smooth", decay_steps=50_000),
    "h36m-small": Recipe(model=PRESETS["small"]),
    "h36m-cpn": Recipe(model=PRESETS["large"], dataset="h36m-cpn"),
    "obman": _paper_hands("obman", 900),
    "ganerated": _paper_hands("ganerated", 900),
    "fhad": _paper_hands("fhad", 3000),
    "body": _any_camera(PRESETS["base"], 39_200, 512, "body16"),
    "body-feet": _any_camera(replace(PRESETS["small"], blocks=4), 16_000, 512, "body20"),
    "body-small": _any_camera(PRESETS["small"], 16_000, 512, "body16"),
    "hand": _any_camera(replace(PRESETS["small"], blocks=3), 13_000, 256, "hand21", "generated-hands"),
}


def make_recipe(
    name: str, file: Path | None = None, overrides: dict[str, Any] | None = None, start: Checkpoint | None = None
) -> Recipe:
    """A named recipe with a user's changes.

    Args:
        name: One of `RECIPES`.
        file: A TOML file of changes.
        overrides: Changes that come after the file's, such as `{"model.width": 64}`.
        start: A model to fine-tune. Its shape is kept, and the learning rate is lower unless a change gives one.
    """
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}; expected one of: {', '.join(RECIPES)}")
    values = msgspec.to_builtins(RECIPES[name])
    try:
        from_file = msgspec.toml.decode(file.read_text(encoding="utf-8-sig")) if file else {}
        for changes in (from_file, overrides or {}):
            _apply(changes, values)
        recipe = msgspec.convert(values, Recipe, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file or 'the recipe'}: {error}") from None
    if start is None:
        return recipe

    model = replace(start.network.config, dropout=recipe.model.dropout, inner_dropout=recipe.model.inner_dropout)
    recipe = replace(recipe, model=model)
    if isinstance(recipe.skeleton, str):
        recipe = replace(recipe, skeleton=start.network.skeleton.name)
    rate_given = "learning_rate" in from_file | (overrides or {})
    new_joints = recipe.make_skeleton(start) != start.network.skeleton  # which have everything to learn
    if not (rate_given or new_joints):
        recipe = replace(recipe, learning_rate=recipe.learning_rate / _FINE_TUNING_SLOWDOWN)
    return recipe


def _apply(changes: dict[str, Any], values: dict[str, Any]) -> None:
    if "epochs" in changes and "steps" not in changes:
        values["steps"] = None
    if "decay_steps" in changes and "decay_epochs" not in changes:
        values["decay_epochs"] = None
    for key, value in changes.items():
        if key == "model" and isinstance(value, dict):
            values["model"] |= value
        elif key.startswith("model."):
            values["model"][key.removeprefix("model.")] = value
        else:
            values[key] = value
