"""Pictures of poses. Left is orange and right is blue."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from graformer_deploy.errors import InputError
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.motion.runs import MAX_GAP_S, rows_of_tracks
from graformer_deploy.motion.tracks import frame_slices
from graformer_deploy.pose.frontend import Frontend
from graformer_deploy.pose.skeleton import Skeleton
from graformer_deploy.system.files import replacing

_COLOURS = {"left": "#e8710a", "right": "#1a73e8"}
_CENTRE, _FAINT = "#444444", "#bbbbbb"
_MAX_PEOPLE, _MAX_FRAMES = 6, 60


def draw_bones(axes: Any, joints: np.ndarray, skeleton: Skeleton, faint: bool = False) -> None:
    """2D points as they are, or a 3D pose upright. A bone to a NaN joint is left out."""
    points = joints if joints.shape[1] == 2 else joints[:, [0, 2, 1]] * [1, 1, -1]
    lines: dict[str, list[np.ndarray]] = {}
    for a, b in skeleton.edges:
        colour = _FAINT if faint else _COLOURS.get(skeleton.joint_names[b].partition("_")[0], _CENTRE)
        lines.setdefault(colour, []).extend([points[a], points[b], points[a] * np.nan])
    for colour, line in lines.items():
        axes.plot(*np.transpose(line), color=colour, linewidth=2, solid_capstyle="round")


def pose_axes(figure: Figure, place: Any, reach_m: float) -> Any:
    """Seen from above and to the right of the camera, so that depth shows."""
    axes: Any = figure.add_subplot(place, projection="3d")
    limits = -reach_m, reach_m
    axes.set(xlim=limits, ylim=limits, zlim=limits, xticklabels=[], yticklabels=[], zticklabels=[])
    axes.set_box_aspect((1, 1, 1), zoom=1.15)
    axes.view_init(elev=14, azim=-55)
    return axes


def save_figure(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft)


def plot_lifted(lifted: Lifted, frontend: Frontend, path: Path, min_score: float | None = None) -> None:
    """2D beside 3D: a PNG of the fullest frame, or a GIF of the whole file. Where there are angles, a PNG of those."""
    if not lifted.valid.any():
        raise InputError("no person has a pose, so there is nothing to plot")
    animated = path.suffix.lower() == ".gif"
    if lifted.angles_deg and not animated:
        save_figure(_angles_figure(lifted), path)
        return

    timeline, index = lifted.people.timeline
    rows = np.flatnonzero(lifted.valid)
    frames = [rows[part][:_MAX_PEOPLE] for part in frame_slices(index[rows])]
    stride = -(-len(frames) // _MAX_FRAMES)
    from_the_middle = frames[len(frames) // 2 :] + frames
    frames = frames[::stride] if animated else [max(from_the_middle, key=len)]
    pictures = _draw_frames(lifted, frontend, frames, min_score)
    with replacing(path) as draft:
        if animated:
            duration_ms = min(max(1000 * stride / timeline.rate(), 20), 500)
            pictures[0].save(draft, "GIF", save_all=True, append_images=pictures[1:], duration=duration_ms, loop=0)
        else:
            pictures[0].save(draft, "PNG")


def _draw_frames(
    lifted: Lifted, frontend: Frontend, frames: list[np.ndarray], min_score: float | None
) -> list[Image.Image]:
    """A picture of each frame, given as its rows."""
    shown = np.concatenate(frames)
    people = lifted.people[shown]
    assert people.keypoints_px is not None
    joints, found = frontend.joints(people.keypoints_px, people.layout, people.scores, people.side, min_score)
    flat = dict(zip(shown.tolist(), np.where(found[..., None], joints, np.nan), strict=True))
    poses = lifted.positions_m[shown]
    if lifted.up is not None:
        poses = poses[..., [0, 2, 1]] * [1, -1, 1]  # as a level camera sees them
    solid = dict(zip(shown.tolist(), poses, strict=True))

    most = max(map(len, frames))
    lines = 1 if most <= 3 else 2
    across = -(-most // lines)
    figure = Figure((3.4 * lines + 3.2 * across, 3.4 * lines), dpi=90)
    canvas = FigureCanvasAgg(figure)
    grid = figure.add_gridspec(lines, lines + across, left=0.08, right=0.98)
    image = figure.add_subplot(grid[:, :lines])
    drawn = joints[found] if found.any() else np.eye(2)
    low, high = drawn.min(axis=0), drawn.max(axis=0)
    middle, half = (low + high) / 2, 0.55 * (high - low).max()
    image.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] + half, middle[1] - half), aspect="equal")
    reach_m = 0.9 * float(np.abs(poses).max())
    panels = [pose_axes(figure, grid[n // across, lines + n % across], reach_m) for n in range(most)]

    timeline, index = lifted.people.timeline
    pictures = []
    for rows in frames:
        for axes in (image, *panels):
            for line in list(axes.lines):
                line.remove()
            axes.set_title("")
        image.set_title(f"2D, frame {timeline.number[index[rows[0]]]}")
        for panel, row in zip(panels, sorted(rows.tolist(), key=lambda row: lifted.track[row]), strict=False):
            draw_bones(image, flat[row], lifted.skeleton)
            draw_bones(panel, solid[row], lifted.skeleton)
            panel.set_title(f"3D, track {lifted.track[row]}")
        canvas.draw()
        pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    return pictures


def _angles_figure(lifted: Lifted) -> Figure:
    """The longest track's angles over time: a panel for each, with its left and right together."""
    motion = lifted.motion()
    rows = rows_of_tracks(motion.tracks, motion.time_s, motion.valid)[0]
    long_gaps = np.flatnonzero(np.diff(motion.time_s[rows]) > MAX_GAP_S) + 1
    time_s = np.insert(motion.time_s[rows], long_gaps, np.nan)  # which breaks the line
    kinds = {name: name.removeprefix("left_").removeprefix("right_") for name in lifted.angles_deg}
    titles = list(dict.fromkeys(kinds.values()))
    lines = -(-len(titles) // 3)
    figure = Figure((12, 0.6 + 2.2 * lines), dpi=90, layout="constrained")
    panels: dict[str, Any] = {}
    for place, title in enumerate(titles, 1):
        panels[title] = figure.add_subplot(lines, 3, place, title=title.replace("_", " "))
        panels[title].grid(alpha=0.3)
    for name, degrees in lifted.angles_deg.items():
        side = name.partition("_")[0]
        line = np.insert(degrees[rows], long_gaps, np.nan)
        marker = "." if len(rows) < _MAX_FRAMES else ""
        panels[kinds[name]].plot(time_s, line, color=_COLOURS.get(side, _CENTRE), marker=marker, label=side)
    if lifted.skeleton.extends_body:
        panels[titles[0]].legend()
    figure.suptitle(", ".join(lifted.describe_track(rows[0])))
    figure.supxlabel("seconds")
    figure.supylabel("degrees")
    return figure
