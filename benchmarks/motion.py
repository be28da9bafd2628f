"""How steady, true and quick the motion is: on real video, and on motion capture seen through a faulty detector.

python benchmarks/motion.py [clips] [capture] [growth] [commands] [--model body] [--data ../shared/data]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pybvh
from filmed_motion import FOCAL_PX, IMAGE_SIZE, film
from trc import TRCData

from graformer_deploy import Camera, InputError, Lifter, Motion, Smoother, write_bvh, write_trc
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.tracks import link_people
from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.people import People
from graformer_deploy.pose.skeleton import BODY16

JUMP_M = 0.15
LEFT_ANKLE, PLANTED_FRAMES = 6, 60  # the person in the lab clips stands on it for the first second
BVH_NAMES = (
    "Hips RightUpLeg RightLeg RightFoot LeftUpLeg LeftLeg LeftFoot Spine Spine1 Head "
    "LeftArm LeftForeArm LeftHand RightArm RightForeArm RightHand"
)
SEED = 2  # the filters were tuned on the takes of seed 1


def three_ways(lifter: Lifter, path: Path) -> dict[str, Motion]:
    """A file's person unsmoothed, as `lift --smooth` gives them, and as a live loop does."""
    raw = lift_file(path, lifter, Hints()).lifted.motion()
    smooth = lift_file(path, lifter, Hints(), MotionOptions(smooth=True)).lifted.motion()
    return {"raw": raw, "file": smooth, "live": live(raw)}


def live(raw: Motion) -> Motion:
    smoother = Smoother()
    frames = [smoother.update_with_roots(raw.poses[[n]], raw.roots[[n]], [0], t) for n, t in enumerate(raw.time_s)]
    poses, roots = map(np.concatenate, zip(*frames, strict=True))
    return Motion(poses, raw.fps, roots=roots)


def knees_deg(poses: np.ndarray) -> np.ndarray:
    angles = Motion(poses, 1).angles()
    return np.column_stack([angles["left_knee_flexion"], angles["right_knee_flexion"]])


def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.linalg.norm(a - b, axis=-1)


def jumps(poses: np.ndarray) -> int:
    return int((distance(poses[1:], poses[:-1]) > JUMP_M).any(axis=1).sum())


def bone_spread(motion: Motion) -> float:
    """The widest range of any bone, as a percentage of its length."""
    joints, parents = np.transpose(BODY16.bones)
    lengths = distance(motion.poses[:, joints], motion.poses[:, parents])[motion.valid]
    return 100 * float((np.ptp(lengths, axis=0) / lengths.mean(axis=0)).max()) if len(lengths) else 0.0


def up_error_deg(motion: Motion, true_up: np.ndarray) -> float:
    return float(np.degrees(np.arccos(motion.upright().up[0] @ true_up)))


def read_back_mm(motion: Motion) -> tuple[float, float]:
    """The furthest that pybvh and trc-data-reader put a joint from where it was written."""
    motion = motion.upright()
    written = (motion.poses + motion.roots[:, None])[..., [0, 2, 1]] * [1, 1, -1]
    with tempfile.TemporaryDirectory() as directory:
        write_bvh(motion, f"{directory}/x.bvh")
        write_trc(motion, f"{directory}/x.trc")
        bvh, trc = pybvh.read_bvh_file(f"{directory}/x.bvh"), TRCData()
        trc.load(f"{directory}/x.trc")
    nodes = [node.name for node in bvh.nodes]
    from_bvh = bvh.node_positions()[:, [nodes.index(name) for name in BVH_NAMES.split()]] / 100
    from_trc = np.stack([trc[name] for name in BODY16.joint_names], axis=1)
    return 1000 * np.nanmax(distance(from_bvh, written)), 1000 * np.nanmax(distance(from_trc, written))


def show(label: str, values: dict[str, float], digits: int = 1) -> None:
    print(f"  {label:34}" + "".join(f"{name:>8} {value:<8.{digits}f}" for name, value in values.items()))


def clips(lifter: Lifter, data: Path) -> None:
    """Real video. Up is estimated, and the cameras' extrinsics only score it."""
    totals: dict[str, list[dict[str, float]]] = {"jumps": [], "knees": []}
    for path in sorted((data / "clips").glob("*.npz")):
        clip = dict(np.load(path))
        try:
            ways = three_ways(lifter, path)
        except InputError as error:
            print(f"{path.stem}: refused. {error}")
            continue
        print(f"{path.stem}: {ways['raw'].valid.sum()} of {len(ways['raw'])} frames lifted")
        totals["jumps"].append({name: jumps(way.poses) for name, way in ways.items()})
        show("frames with a jump", totals["jumps"][-1], 0)
        show("widest range of a bone, %", {name: bone_spread(ways[name]) for name in ("raw", "file")}, 3)
        show("read back, mm", dict(zip(("BVH", "TRC"), read_back_mm(ways["file"]), strict=True)), 3)
        if "triangulated_m" in clip:
            truth = knees_deg(clip["triangulated_m"])
            totals["knees"].append({name: np.nanmean(abs(knees_deg(way.poses) - truth)) for name, way in ways.items()})
            show("knee error, degrees", totals["knees"][-1])
            depths = {name: (way.roots[:, 2] + way.poses[:, LEFT_ANKLE, 2])[way.valid] for name, way in ways.items()}
            show("planted ankle's slide, cm", {name: 100 * np.ptp(z[:PLANTED_FRAMES]) for name, z in depths.items()})
            true_up = clip["world_to_camera"][:, 2]
            errors = {name: up_error_deg(ways[name], true_up) for name in ("raw", "file")}
            show("error of up, degrees", errors | {"level": np.degrees(np.arccos(-true_up[1]))})
    print("All clips")
    show("frames with a jump", {name: sum(clip[name] for clip in totals["jumps"]) for name in ways}, 0)
    show("knee error, degrees", {name: np.mean([clip[name] for clip in totals["knees"]]) for name in ways})


def lag_ms(filtered: np.ndarray, truth: np.ndarray, fps: float) -> np.ndarray:
    """The delays in x, y and z (3,) that best explain a filter's errors, to first order."""
    velocity = np.gradient(truth, axis=0) * fps
    return -1000 * ((filtered - truth) * velocity).sum(axis=(0, 1)) / np.square(velocity).sum(axis=(0, 1))


def capture(lifter: Lifter, data: Path) -> None:
    """Real motion with a known truth. Errors are over the frames that have a pose before smoothing."""
    sets = {
        "Ordinary motion, 30 fps, jitter and faults": ("ordinary", 30, True),
        "Fast motion, 30 fps, jitter and faults": ("fast", 30, True),
        "Fast motion, 30 fps, jitter alone": ("fast", 30, False),
        "Fast motion as captured, 12 or 15 fps, jitter alone": ("fast", None, False),
        "Deep squats, 30 fps, jitter and faults": ("squats", 30, True),
    }
    for title, (kind, fps, faults) in sets.items():
        takes = film(data, kind, 10 if kind == "squats" else 30, fps, SEED, faults)
        scores: dict[str, list[dict[str, float]]] = {}
        for take in takes:
            with tempfile.NamedTemporaryFile(suffix=".npz") as file:
                camera = {"image_size": IMAGE_SIZE, "focal_px": FOCAL_PX}
                np.savez(file.name, keypoints_px=take.pixels, layout="body16", fps=take.fps, **camera)
                ways = three_ways(lifter, Path(file.name))
            rows, roots = ways["raw"].valid & ways["file"].valid, take.truth_m[:, 0]
            truth = take.truth_m - roots[:, None]
            lag = lag_ms(live(Motion(truth, take.fps, roots=roots)).poses, truth, take.fps)
            own = {
                "joint error, mm": {name: 1000 * distance(way.poses, truth)[rows].mean() for name, way in ways.items()},
                "root error, size apart, mm": {
                    name: 1000 * distance(way.roots[rows] * size_of(way.roots[rows], roots[rows]), roots[rows]).mean()
                    for name, way in ways.items()
                },
                "live filter's lag, ms": {"image": lag[:2].mean(), "depth": lag[2]},
                "error of up, degrees": {"file": up_error_deg(ways["file"], take.up)},
            }
            if kind == "squats":
                own["knee range, % of the true"] = {
                    name: 100
                    * np.ptp(knees_deg(way.poses[way.valid]).mean(axis=1))
                    / np.ptp(knees_deg(truth).mean(axis=1))
                    for name, way in ways.items()
                }
            for label, values in own.items():
                scores.setdefault(label, []).append(values)
        print(f"{title}: {len(takes)} takes, {sum(len(take.pixels) for take in takes)} frames")
        for label, values in scores.items():
            show(label, {name: np.mean([value[name] for value in values]) for name in values[0]})


def size_of(roots: np.ndarray, truth: np.ndarray) -> float:
    """The factor by which the person's unknown size has moved their roots."""
    return float((roots * truth).sum() / np.square(roots).sum())


def long_clip(data: Path, poses: int, short_tracks: bool) -> People:
    """The outdoor clip over and over. For short tracks, two people at a time leap elsewhere every ten frames."""
    clip = np.load(data / "clips" / "outdoor_sport.npz")
    rows = 10 + np.arange(poses) // (2 if short_tracks else 1) % 150
    pixels, scores = clip["keypoints_px"][rows], clip["scores"][rows]
    index = np.arange(poses) // (2 if short_tracks else 1)
    if short_tracks:
        pixels[..., 0] += (index // 10 % 8 * 1000)[:, None]
        pixels[1::2, :, 1] += 3000
    camera, frames = Camera((9000, 9000), 7000), Frames.counted(index[-1] + 1, 30)
    return People("", pixels, "mediapipe33", scores, camera=camera, frames=frames, frame_index=index)


def cost(work: Callable[[], object]) -> str:
    began = time.process_time()
    work()
    seconds = time.process_time() - began
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return f"{seconds:6.3f} s {peak / 2**20:5.0f} MB"


def stage_costs(lifter: Lifter, people: People, directory: Path) -> dict[str, str]:
    present = present_points(people.keypoints_px, people.scores)
    track = link_people(people, present)
    sample = lifter.lift_people(people[:2400])  # after which `long_clip` repeats itself
    poses, roots, seen = (np.resize(a, (len(people), *a.shape[1:])) for a in (sample.poses, sample.roots, sample.seen))
    lifted = Lifted(people, track, BODY16, poses, roots, seen)
    return {
        "tracks": cost(lambda: link_people(people, present)),
        "smoothing": cost(lambda: lifted.refined(MotionOptions(smooth=True))),
        "upright and angles": cost(lambda: lifted.refined(MotionOptions(upright=True, angles=True))),
        "JSON": cost(lambda: write_lifted(lifted, directory / "x.json")),
        "CSV": cost(lambda: write_lifted(lifted, directory / "x.csv")),
    }


def growth(lifter: Lifter, data: Path) -> None:
    """Processor time and peak memory of each stage, for a clip of 5.6 minutes and for one ten times as long."""
    for short_tracks in (False, True):
        print(f"{'Short tracks' if short_tracks else 'One track':22}{'10,000 poses':>17}{'100,000 poses':>21}")
        with tempfile.TemporaryDirectory() as directory:
            small, large = (
                stage_costs(lifter, long_clip(data, n, short_tracks), Path(directory)) for n in (10**4, 10**5)
            )
        for stage in small:
            print(f"  {stage:20}{small[stage]}    {large[stage]}")


def commands(model: str, data: Path) -> None:
    """The time of `gfdeploy lift` on 100,000 poses, with and without `--smooth`."""
    for short_tracks in (False, True):
        people = long_clip(data, 100_000, short_tracks)
        with tempfile.TemporaryDirectory() as directory:
            arrays = {"keypoints_px": people.keypoints_px, "scores": people.scores, "frame": people.frame_index}
            np.savez(f"{directory}/in.npz", **arrays, layout="mediapipe33", **people.camera.arrays())
            lift = f"-m graformer_deploy lift {directory}/in.npz --out {directory}/out.npz --model".split()
            plain, smooth = (timed([sys.executable, *lift, model, *flags]) for flags in ([], ["--smooth"]))
        print(f"gfdeploy lift, {'short tracks' if short_tracks else 'one track'}")
        for clock in plain:
            added = {"added, %": 100 * (smooth[clock] / plain[clock] - 1)}
            show(f"{clock} seconds", {"plain": plain[clock], "smooth": smooth[clock]} | added, 2)


def timed(command: list[str]) -> dict[str, float]:
    before = os.times()
    subprocess.run(command, check=True, capture_output=True)
    _, _, user, system, wall = np.subtract(os.times(), before)
    return {"wall": wall, "processor": user + system}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["clips", "capture", "growth", "commands"])
    parser.add_argument("--model", default="body")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    lifter = Lifter.load(arguments.model)
    print(lifter.description)
    for part in arguments.parts:
        if part == "commands":
            commands(arguments.model, arguments.data)
        else:
            {"clips": clips, "capture": capture, "growth": growth}[part](lifter, arguments.data)


if __name__ == "__main__":
    main()
