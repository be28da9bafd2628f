"""lift."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import note, print_json, working
from graformer_deploy.errors import InputError
from graformer_deploy.system.builtin import DEFAULT_BUNDLE


def lift(
    file: Annotated[Path, Argument(help="A detector's output: a file, or a folder with one for each frame.")],
    out: Annotated[Path, Option(help="Where to write: .npz, .json or .csv.")],
    model: Annotated[
        str | None, Option(help="A built-in model, checkpoint or bundle. By default ./graformer-bundle, or else body.")
    ] = None,
    layout: o.Layout = None,
    image_size: o.ImageSize = None,
    focal_px: o.Focal = None,
    side: o.Side = None,
    min_score: Annotated[float | None, Option(help="A point with a lower score is missing (0.3).")] = None,
    smooth: Annotated[bool, Option("--smooth", help="Smooth each track with a One Euro filter.")] = False,
    fps: Annotated[float, Option(min=1.0, help="The frame rate, for --smooth and a GIF.")] = 30.0,
    plot: Annotated[Path | None, Option(help="Also draw 2D beside 3D: .png or .gif.")] = None,
    backend: o.Backend = None,
    threads: o.Threads = None,
    json: o.Json = False,
) -> None:
    """Turn a 2D detector's file into 3D poses."""
    with working("lifting"):
        from graformer_deploy.formats.resolve import read_detections
        from graformer_deploy.formats.writers import check_suffix, write_lifted
        from graformer_deploy.lifter import Lifter
        from graformer_deploy.lifting.file import lift_all, smoothed

        check_suffix(out)
        if plot:
            check_suffix(plot, (".png", ".gif"))
        if file.exists() and out.exists() and file.samefile(out):
            raise InputError(f"--out is the input, {file}; choose another name")
        if file.resolve() == out.resolve().parent and out.suffix.lower() == ".json":
            raise InputError(f"{out} would be among the input's frames; write it outside {file}")
        hints = o.hints(layout, image_size, focal_px, side)
        model = model or (str(DEFAULT_BUNDLE) if DEFAULT_BUNDLE.is_dir() else "body")
        lifter = Lifter.load(model, backend or "auto", threads)
        found = read_detections(file, lifter.frontend.skeleton, hints)
        lifted = lift_all(lifter, found, min_score)
        lifted = smoothed(lifted, fps) if smooth else lifted
        write_lifted(lifted, out)
        if plot:
            from graformer_deploy.reports.plot import plot_lifted

            plot_lifted(lifted, lifter.frontend, plot, fps, min_score)
    facts = {
        "out": str(out),
        "format": found.format,
        "layout": found.layout,
        "poses": len(found),
        "invalid": int((~lifted.valid).sum()),
        "frames": len(found.all_frames),
        "tracks": len(set(lifted.track.tolist()) - {-1}),
        "model": model,
        "backend": lifter.description,
    }
    if found.image_size is None:
        note("With no --image-size, each pose is as seen from a camera that points straight at that person.")
    if json:
        return print_json(facts)
    return print(
        "Read {format} ({layout}): {poses:,} poses, {frames:,} frames, {tracks:,} tracks; "
        "{invalid:,} had too few joints.\nLifted by {model} with {backend}, into {out}.".format(**facts)
    )
