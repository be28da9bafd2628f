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

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]

_WARM_UP_STEPS = 100
_DECAYING_SHARE = 0.7


class Recipe(Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are the paper's for Human3.6M."""

    model: ModelConfig = PRESETS["base"]
    skeleton: str = "body16"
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

    def rate_factor(self, step: int, steps: int, steps_an_epoch: int) -> float:
        if self.schedule == "linear":
            return min((step + 1) / _WARM_UP_STEPS, 1.0, (steps - step) / (steps * _DECAYING_SHARE))
        intervals = step / (self.decay_epochs * steps_an_epoch if self.decay_epochs else self.decay_steps)
        return self.decay ** (math.floor(intervals) if self.schedule == "staircase" else intervals)


def _paper_hands(dataset: str, epochs: int) -> Recipe:
    model = replace(PRESETS["base"], convolution="semantic")
    return Recipe(model=model, skeleton="hand21", dataset=dataset, epochs=epochs, decay_epochs=30)


def _any_camera(model: ModelConfig, steps: int, skeleton: str = "body16", dataset: str = "npz") -> Recipe:
    return Recipe(
        model=replace(model, dropout=0.0, inner_dropout=0.0, joint_bias=True),  # fresh views each step regularise
        skeleton=skeleton,
        dataset=dataset,
        normalisation="person",
        steps=steps,
        batch_size=128,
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
    "body": _any_camera(PRESETS["base"], 64_000),
    "body-small": _any_camera(PRESETS["small"], 40_000),
    "hand": _any_camera(replace(PRESETS["small"], blocks=3), 10_000, "hand21", "generated-hands"),
}


def make_recipe(name: str, file: Path | None = None, overrides: dict[str, Any] | None = None) -> Recipe:
    """The named recipe, changed by a TOML file and then by overrides such as `{"model.width": 64}`."""
    if name not in RECIPES:
        raise InputError(f"there is no recipe {name!r}; expected one of: {', '.join(RECIPES)}")
    values = msgspec.to_builtins(RECIPES[name])
    try:
        from_file = msgspec.toml.decode(file.read_text(encoding="utf-8-sig")) if file else {}
        for changes in (from_file, overrides or {}):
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
        return msgspec.convert(values, Recipe, strict=False)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{file or 'the recipe'}: {error}") from None


def for_checkpoint(recipe: Recipe, start: Checkpoint) -> Recipe:
    """Fine-tuning keeps the checkpoint's shape and skeleton, and takes dropout from the recipe."""
    model = replace(start.network.config, dropout=recipe.model.dropout, inner_dropout=recipe.model.inner_dropout)
    return replace(recipe, model=model, skeleton=start.network.skeleton.name)
