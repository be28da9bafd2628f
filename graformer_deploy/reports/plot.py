"""Pictures of poses. Left is orange and right is blue."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from graformer_deploy.errors import InputError
from graformer_deploy.formats.lifted import Lifted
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


def plot_lifted(lifted: Lifted, frontend: Frontend, path: Path, fps: float, min_score: float | None = None) -> None:
    """2D beside 3D: a PNG of the fullest frame, or a GIF of frames spread over the whole file."""
    rows = np.flatnonzero(lifted.valid)
    if not len(rows):
        raise InputError("no person has enough joints, so there is nothing to plot")
    frames = [rows[part][:_MAX_PEOPLE] for part in frame_slices(lifted.detections.frame[rows])]
    animated = path.suffix.lower() == ".gif"
    stride = -(-len(frames) // _MAX_FRAMES)
    frames = frames[::stride] if animated else [max(frames[len(frames) // 2 :] + frames, key=len)]
    frames = [frame[np.argsort(lifted.track[frame], kind="stable")] for frame in frames]
    shown = np.concatenate(frames)
    found = lifted.detections[shown]
    joints, seen = frontend.joints(found.points, found.layout, found.scores, found.side, min_score)
    flat = dict(zip(shown.tolist(), np.where(seen[..., None], joints, np.nan), strict=True))

    people = max(map(len, frames))
    lines = 1 if people <= 3 else 2
    across = -(-people // lines)
    figure = Figure((3.4 * lines + 3.2 * across, 3.4 * lines), dpi=90)
    canvas, grid = FigureCanvasAgg(figure), figure.add_gridspec(lines, lines + across, left=0.08, right=0.98)
    image = figure.add_subplot(grid[:, :lines])
    low, high = joints[seen].min(axis=0), joints[seen].max(axis=0)
    middle, half = (low + high) / 2, 0.55 * (high - low).max()
    image.set(xlim=(middle[0] - half, middle[0] + half), ylim=(middle[1] + half, middle[1] - half), aspect="equal")
    reach_m = 0.9 * float(np.abs(lifted.positions_m[shown]).max())
    panels = [pose_axes(figure, grid[n // across, lines + n % across], reach_m) for n in range(people)]

    pictures = []
    for frame in frames:
        for axes in (image, *panels):
            for line in list(axes.lines):
                line.remove()
            axes.set_title("")
        image.set_title(f"2D, frame {lifted.detections.frame[frame[0]]}")
        for panel, row in zip(panels, frame.tolist(), strict=False):
            draw_bones(image, flat[row], lifted.skeleton)
            draw_bones(panel, lifted.positions_m[row], lifted.skeleton)
            panel.set_title(f"3D, track {lifted.track[row]}")
        canvas.draw()
        pictures.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
    with replacing(path) as draft:
        duration_ms = min(max(1000 * stride / fps, 20), 500)
        options: dict = {"save_all": True, "append_images": pictures[1:], "duration": duration_ms, "loop": 0}
        pictures[0].save(draft, **options if animated else {})
