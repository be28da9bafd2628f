"""train, eval and plot."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import note, number, print_json, print_table, working
from graformer_deploy.errors import InputError
from graformer_deploy.model.options import ImportOptions
from graformer_deploy.system.files import check_writable, printable

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints

Dataset = Annotated[
    str | None,
    Option(
        help="npz (or BVH), h36m, h36m-cpn, 3dhp, obman, fhad, ganerated, generated-hands or public-motion.",
        show_default=False,
    ),
]
Data = Annotated[Path | None, Option(help="The data set's file or directory, or BVH: a file or a folder.")]


def train(
    recipe: Annotated[
        str, Option(help="A built-in model's name, or the paper's: h36m[-small|-cpn|-code], obman, fhad, ganerated.")
    ] = "body",
    data: Data = None,
    val: Annotated[Path | None, Option(help="A validation file. By default, the data set's own split.")] = None,
    out: Annotated[Path | None, Option(help="The run's directory (runs/RECIPE); a run found there resumes.")] = None,
    init: Annotated[str | None, Option(help="Fine-tune this model or checkpoint.")] = None,
    teacher: Annotated[str | None, Option(help="Distil from this model: learn its poses too.")] = None,
    config: Annotated[Path | None, Option(help="A TOML file of changes to the recipe.")] = None,
    change: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any change, such as model.ablation=AT.")
    ] = None,
    dataset: Dataset = None,
    steps: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    mixed_precision: Annotated[bool | None, Option(help="BF16 GEMMs. On by default on a GPU that has them.")] = None,
    compile: Annotated[bool | None, Option(help="torch.compile. On by default on a GPU that it supports.")] = None,
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
    json: o.Json = False,
) -> None:
    """Train or fine-tune a model."""
    from graformer_train import loop
    from graformer_train.data import load_training_data
    from graformer_train.devices import is_main_process
    from graformer_train.recipes import make_recipe
    from graformer_train.run_directory import BEST, LAST, Record, best_of
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from graformer_deploy.model.load import load_model

    if wrong := [text for text in change or () if "=" not in text]:
        raise InputError(f"--set got {wrong[0]!r}; expected KEY=VALUE")
    flags = {"steps": steps, "epochs": epochs, "batch_size": batch_size, "learning_rate": learning_rate, "seed": seed}
    named: dict[str, Any] = flags | {"dataset": dataset, "skeleton": None if init else skeleton}
    overrides = {key: value for key, value in named.items() if value is not None}
    changes = dict(text.split("=", 1) for text in change or ()) | overrides
    out = out or Path("runs", recipe)
    check_writable(out, directory=True)
    start = load_model(init, ImportOptions(heads, skeleton, units, normalisation, pose_radius)) if init else None
    if start and start.assumed:
        note(f"Assumed: {'; '.join(start.assumed)}")
    plan = make_recipe(recipe, config, changes, start)
    teaching = load_model(teacher) if teacher else None
    poses = load_training_data(plan, data, val, start)

    console = Console(stderr=True, quiet=not is_main_process(), markup=False, highlight=False)
    if poses.dropped:
        console.print(_dropped(poses.dropped), soft_wrap=True)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("training", total=None)

        def on_step(step: int, total: int, record: Record | None) -> None:
            bar.update(task, completed=step, total=total)
            if record and record.loss is None:
                console.print(f"at the start: validation {record.val_mpjpe_mm:.1f} mm")
            elif record:
                speed = f"{record.poses_per_s:,.0f} poses/s"
                console.print(f"step {step}: loss {record.loss:.4g}, validation {record.val_mpjpe_mm:.1f} mm, {speed}")

        log, resumed_from = loop.train(plan, poses, out, start, device, mixed_precision, compile, on_step, teaching)
    if not is_main_process():
        return
    if resumed_from == log[-1].step:
        note(f"The run in {out} had already finished, so nothing was trained.")
    best = best_of(log)
    if json:
        files = {"best": printable(out / BEST), "last": printable(out / LAST)}
        print_json(files | {"best_step": best.step, "recipe": plan, "log": log})
        return
    if best.step == 0:
        print(f"Training did not beat the starting model's {best.val_mpjpe_mm:.1f} mm, so that model is kept.")
    elif start:
        print(f"Start: {log[0].val_mpjpe_mm:.1f} mm.")
    print(f"Best: {best.val_mpjpe_mm:.1f} mm at step {best.step}, in {printable(out / BEST)}.")
    print(f"Last: {log[-1].val_mpjpe_mm:.1f} mm, in {printable(out / LAST)}.")


def _dropped(count: int) -> str:
    return f"Left out {count:,} {'pose' if count == 1 else 'poses'} with too few 2D points."


@o.with_hints
def eval(
    model: o.Model = "body",
    data: Data = None,
    dataset: Dataset = "npz",
    lift: Annotated[bool, Option("--lift", help="Give a whole-image model lift's normalisation.")] = False,
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
    json: o.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Score a model by action or scene, beside the paper."""
    with working("scoring"):
        from graformer_train.evaluate import evaluate
        from msgspec.structs import asdict

        from graformer_deploy.model.load import load_model

        checkpoint = load_model(model, ImportOptions(heads, skeleton, units, normalisation, pose_radius))
        scored = evaluate(checkpoint, str(dataset), data, lift, hints)
    if checkpoint.assumed:
        note(f"Assumed: {'; '.join(checkpoint.assumed)}")
    if scored.dropped:
        note(_dropped(scored.dropped))
    if scored.partial:
        note("This is not the paper's whole test set, so the paper's figures are not shown.")
    if scored.protocol == "whole-image":
        note("Scored by the paper's protocol, on whole-image coordinates. Add --lift for what `lift` gives.")
    if scored.protocol == "real-takes":
        note("Scored on 12 limb joints from mid-hip, with one scale for each clip. `all` is the mean of the takes.")
    elif len(scored.joints) < checkpoint.network.skeleton.joints:
        note(f"Scored on the {len(scored.joints)} joints that this data set scores.")
    if json:
        return print_json({"model": printable(model), "dataset": dataset} | asdict(scored))
    return print_table(
        ["", "poses", "MPJPE\nmm", "P-MPJPE\nmm", "PCK", "AUC", "detector's\n3D, mm", "paper"],
        (
            [
                *(score.group, f"{score.poses:,}"),
                *(number(value, ".1f") for value in (score.mpjpe_mm, score.p_mpjpe_mm, score.pck, score.auc)),
                number(score.detector_mpjpe_mm, ".1f"),
                ", ".join(f"{name} {value:g}" for name, value in score.paper.items()),
            ]
            for score in scored.results
        ),
    )


def plot(
    kind: Annotated[str, Argument(help="predictions, adjacency, basis or curves.")],
    source: Annotated[str, Argument(help="A model, or for curves a run's directory.")] = "body",
    out: Annotated[Path | None, Option(help="A .png, .svg or .pdf file (KIND.png).")] = None,
    data: Data = None,
    dataset: Dataset = "npz",
    heads: o.Heads = None,
    skeleton: o.SkeletonName = None,
    units: o.Units = None,
    normalisation: o.Normalisation = None,
    pose_radius: o.PoseRadius = None,
) -> None:
    """Draw predictions, the learned adjacency, the Chebyshev basis or training curves."""
    with working("drawing"):
        from graformer_train import figures

        from graformer_deploy.formats.writers import check_suffix
        from graformer_deploy.model.load import load_model
        from graformer_deploy.reports.plot import save_figure

        if kind not in ("predictions", "adjacency", "basis", "curves"):
            raise InputError(f"there is no plot {kind!r}; expected predictions, adjacency, basis or curves")
        out = out or Path(f"{kind}.png")
        check_suffix(out, (".png", ".svg", ".pdf"))
        check_writable(out)
        if kind == "curves":
            figure = figures.curves(Path(source))
        else:
            checkpoint = load_model(source, ImportOptions(heads, skeleton, units, normalisation, pose_radius))
            if kind == "predictions":
                figure = figures.predictions(checkpoint, str(dataset), data)
            else:
                figure = (figures.adjacency if kind == "adjacency" else figures.basis)(checkpoint.network)
        save_figure(figure, out)
    print(f"Wrote {printable(out)}.")
