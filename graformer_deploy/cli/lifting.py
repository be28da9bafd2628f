"""lift."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import note, print_json, print_table, working
from graformer_deploy.errors import InputError
from graformer_deploy.system.builtin import DEFAULT_BUNDLE

if TYPE_CHECKING:
    from graformer_deploy.formats.hints import Hints
    from graformer_deploy.formats.schema import Schema
    from graformer_deploy.lifter import Lifter
    from graformer_deploy.lifting.file import LiftedFile

_PIPE = Path("-")


@o.with_hints
def lift(
    file: Annotated[
        Path, Argument(help="A detector's output: a file, a folder with one for each frame, or - for standard input.")
    ],
    out: Annotated[
        Path | None,
        Option(help="Where to write: .npz, .json, .jsonl, .csv, .bvh, .trc, or - for JSON Lines on stdout."),
    ] = None,
    model: Annotated[
        str | None,
        Option(help="body, body-small, body-feet, hand, a checkpoint or a bundle (./graformer-bundle, or body)."),
    ] = None,
    explain: Annotated[bool, Option("--explain", help="Print how the file is read, and stop.")] = False,
    min_score: Annotated[
        float | None, Option(help="A point with a lower score is missing. By default one below 0.3 is only a guess.")
    ] = None,
    max_misfit: Annotated[
        float | None, Option(help="The largest reprojection error of a valid pose, over the person's size (0.15).")
    ] = None,
    fps: Annotated[
        float | None, Option(min=1.0, help="The frame rate. By default the file's own times or rate, or else 30.")
    ] = None,
    smooth: Annotated[
        bool | None,
        Option("--smooth/--no-smooth", help="Steady each track and its bones. On by default only in a stream."),
    ] = None,
    height_m: Annotated[
        float | None, Option(help="The person's height, which sets the bone lengths. Implies --smooth.")
    ] = None,
    upright: Annotated[
        bool, Option("--upright", help="Write z up with the floor at zero, in place of the camera's axes.")
    ] = False,
    tilt_deg: Annotated[
        float | None, Option(help="How far the camera looks down: 0 is level, 90 from above. Implies --upright.")
    ] = None,
    travel: Annotated[
        str | None, Option(metavar="camera|feet", help="Travel as the camera sees it, or by steps. Implies --upright.")
    ] = None,
    angles: Annotated[
        bool, Option("--angles", help="Also write joint angles; with --plot x.png, draw them over time.")
    ] = False,
    track: Annotated[int | None, Option(help="Write only this track.")] = None,
    plot: Annotated[Path | None, Option(help="Also draw 2D beside 3D: .png or .gif.")] = None,
    backend: o.Backend = None,
    threads: o.Threads = None,
    json: o.Json = False,
    *,
    hints: "Hints",
) -> None:
    """Turn a 2D detector's file into 3D poses. `lift - --out -` answers each line of JSON as it comes."""
    from graformer_deploy.motion.options import MotionOptions
    from graformer_deploy.pose.geometry import MAX_MISFIT

    if file == _PIPE and sys.stdin is None:
        raise InputError("standard input is closed; name a file, or pipe one in")
    hints = replace(hints, fps=o.positive("--fps", fps), min_score=min_score)
    model = model or (str(DEFAULT_BUNDLE) if DEFAULT_BUNDLE.is_dir() else "body")
    if explain:
        return _explain(file, _load(model, backend or "auto", threads)[0], hints, json)
    if out is None:
        raise InputError("add --out FILE, or --explain to see only how the file is read")
    live = file == out == _PIPE
    smooth = live if smooth is None else smooth
    options = MotionOptions(smooth, height_m, upright, angles, tilt_deg, travel).for_output(out)
    if live and (options.upright or angles or plot or track is not None):
        raise InputError("--upright, --angles, --track and --plot need a whole clip; give --out a file's name")
    if out == _PIPE and (json or sys.stdout is None):
        raise InputError("--json and --out - both print to stdout; leave one out" if json else "stdout is closed")
    _check_outputs(file, out, plot)
    max_misfit = MAX_MISFIT if max_misfit is None else o.positive("--max-misfit", max_misfit)

    with working("loading the model") as say:
        lifter, model_name = _load(model, backend or "auto", threads)
        options.check(lifter.frontend.skeleton)
        if not live:
            from graformer_deploy.formats.writers import write_lifted
            from graformer_deploy.lifting.file import lift_file

            say("lifting")
            with _as_file(file) as path:
                result = lift_file(path, lifter, hints, options, max_misfit)
            lifted = result.lifted if track is None else result.lifted.only_track(track)
            written = [out] if out == _PIPE else write_lifted(lifted, out)
            if plot:
                from graformer_deploy.reports.plot import plot_lifted

                plot_lifted(lifted, lifter.frontend, plot, min_score)
    runs = {"model": model, "model_name": model_name, "backend": lifter.description}
    if live:
        from graformer_deploy.lifting.stream import Stream

        note(f"Lifting each line by {_model_and_backend(runs)}.")
        say_once = lru_cache(64)(note)
        stream = Stream(
            lifter, hints, options, max_misfit, lambda schema: say_once(_read(schema) + "." + _guesses(schema))
        )
        return stream.run(cast(BufferedIOBase, sys.stdin.buffer), sys.stdout.buffer)
    if out == _PIPE:
        from graformer_deploy.formats.writers.json import frame_lines

        sys.stdout.buffer.write(frame_lines(lifted))
    for remark in result.notes:
        note(remark)
    facts = _facts(result, written) | runs | {"smoothed": options.smooth, "axes": lifted.axes}
    return print_json(facts) if json else (note if out == _PIPE else print)(_summary(facts, result.schema))


def _load(model: str, backend: str, threads: int | None) -> tuple["Lifter", str]:
    """The lifter, and the name of the model that its bundle was made from."""
    from graformer_deploy.cache import open_model
    from graformer_deploy.lifter import Lifter

    return open_model(
        model, backend, lambda bundle, artifact: (Lifter(bundle, artifact, threads), bundle.manifest.model)
    )


def _check_outputs(file: Path, out: Path, plot: Path | None) -> None:
    """Before any work."""
    from graformer_deploy.formats.writers import check_suffix
    from graformer_deploy.system.files import check_writable

    if plot:
        check_suffix(plot, (".png", ".gif"))
        check_writable(plot)
    if out == _PIPE:
        return
    check_suffix(out)
    check_writable(out)
    if file.exists() and out.exists() and file.samefile(out):
        raise InputError(f"--out is the input, {file}; choose another name")
    if file.resolve() == out.resolve().parent and out.suffix.lower() == ".json":
        raise InputError(f"{out} would be among the input's frames; write it outside {file}")


@contextmanager
def _as_file(file: Path) -> Iterator[Path]:
    """A pipe can be read only once, so its content is kept in a file meanwhile."""
    if file != _PIPE and not file.is_fifo():
        yield file
        return
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "stdin")
        with copy.open("wb") as sink, sys.stdin.buffer if file == _PIPE else file.open("rb") as source:
            shutil.copyfileobj(source, sink)
        try:
            yield copy
        except InputError as error:
            raise InputError(str(error).replace(str(copy), "the input")) from None


def _explain(file: Path, lifter: "Lifter", hints: "Hints", json: bool) -> None:
    from graformer_deploy.formats.pose_files import read_points
    from graformer_deploy.lifting.file import notes

    with _as_file(file) as path:
        reading = read_points(path, lifter.frontend.skeleton, hints, lifter.lift_people)
    schema, (frames, _) = reading.schema, reading.people.timeline
    for remark in notes(reading):
        note(remark)
    if json:
        counts = {"poses": len(reading.people), "frames": len(frames), "fps": frames.rate()}
        print_json({"format": schema.format, **counts, "schema": _fields(schema), "unread": reading.unread})
        return
    print(f"{_read(schema)}: {len(reading.people):,} poses in {len(frames):,} frames at {frames.rate():.4g} fps.")
    print_table(["as", "source"], ([flag, schema.sources[name]] for name, flag in schema.flags().items()))


def _fields(schema: "Schema") -> dict[str, Any]:
    return {name: {"flag": flag, "source": schema.sources[name]} for name, flag in schema.flags().items()}


def _read(schema: "Schema") -> str:
    return f"Read {schema.format} ({schema.layout})"


def _guesses(schema: "Schema") -> str:
    guesses = " ".join(schema.flags("guess").values())
    return guesses and f"\nGuessed {guesses}; --explain shows the rest."


def _facts(result: "LiftedFile", written: list[Path]) -> dict[str, Any]:
    from graformer_deploy.motion.tracks import track_keys
    from graformer_deploy.system.files import printable

    people = result.lifted.people
    frames, _ = people.timeline
    tracks = track_keys(replace(people, side=None), result.lifted.track)
    return {
        "out": printable(written[0]),
        "files": [printable(path) for path in written],
        "format": result.schema.format,
        "layout": result.schema.layout,
        "schema": _fields(result.schema),
        "poses": len(people),
        "invalid": result.too_few_joints + result.unfit,
        "too_few_joints": result.too_few_joints,
        "unfit": result.unfit,
        "frames": len(frames),
        "videos": max(1, len(frames.video_names)),
        "tracks": len(set(tracks.tolist()) - {-1}),
        "fps": frames.rate(),
        "unread": result.unread,
    }


def _summary(facts: dict[str, Any], schema: "Schema") -> str:
    counted = ["poses", "frames", *["videos"] * (facts["videos"] > 1), "tracks"]
    counts = ", ".join(f"{facts[name]:,} {name if facts[name] != 1 else name[:-1]}" for name in counted)
    lost = f"{facts['too_few_joints']:,} had too few joints and {facts['unfit']:,} did not fit their points"
    steps = f", smoothed at {facts['fps']:.4g} fps" * facts["smoothed"] + ", upright" * (facts["axes"] == "upright")
    return (
        f"{_read(schema)}: {counts}; {lost}.{_guesses(schema)}\n"
        f"Lifted by {_model_and_backend(facts)}{steps}, into {', '.join(facts['files'])}."
    )


def _model_and_backend(facts: dict[str, Any]) -> str:
    where = "" if facts["model"] == facts["model_name"] else f" in {facts['model']}"
    return f"{facts['model_name']}{where} with {facts['backend']}"
