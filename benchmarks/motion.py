"""How true, steady and quick the motion is, on real detections.

python benchmarks/motion.py [real] [steps] [videos] [growth] [--model body] [--every 1] [--data ../shared/data]
"""

import argparse
import logging
import math
import tempfile
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from graformer_train.takes import Clip, errors_mm, files_in, read_takes

from graformer_deploy import Camera, Lifter, Motion, Smoother
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.writers import write_lifted
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.tracks import link_people
from graformer_deploy.motion.upright import upright_axes
from graformer_deploy.motion.vectors import angle_between
from graformer_deploy.pose.frames import Frames
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.metrics import LIMB_JOINTS, scaled_limbs
from graformer_deploy.pose.people import People

# Set the filters on the first three, and only report the others. The last one's person is made up, and has no noise.
TAKES = {
    "break": "dance gBR_sBM_cAll_d04_mBR2_ch08",
    "OpenPose": "lab_openpose balance",
    "MediaPipe": "lab_mediapipe balance",
    "jazz": "dance gJS_sBM_cAll_d03_mJS2_ch07",
    "made up": "lab_openpose pair_p1",
}
# For each step of a filter, the constant and the value that switch it off.
STEPS = {
    ("file", "undoing swaps"): ("swaps.SWAP_S_PER_LEAP", 1e-9),
    ("file", "clipping spikes"): ("clip_smoothing.SPIKE", 1e9),
    ("file", "the slow window"): ("clip_smoothing.JITTER", 0),
    ("live", "undoing swaps"): ("swaps.SWAP_S_PER_LEAP", 1e-9),
    ("live", "clipping spikes"): ("live_filter.SPIKE_M", 1e9),
    ("live", "slower depth"): ("live_filter.DEPTH_SLOWNESS", 1),
    ("live", "passing clean input"): ("live_filter.CLEAN_ROUGHNESS", 1e-3),
}
PLANTED_M_S, PLANTED_M = 0.3, 0.06  # a true ankle that is slower and lower than this is clearly planted
LIFTED_M_S, LIFTED_M = 0.9, 0.12  # and one that is faster or higher than this is clearly not
HIPS, KNEES, ANKLES = slice(0, 2), slice(2, 4), slice(4, 6)  # among `LIMB_JOINTS`


def real_takes(data: Path, every: int = 1) -> dict[str, list[Clip]]:
    """Each take's clips, one for each camera, with every so many frames."""

    def thinned(clip: Clip) -> Clip:
        rows = {name: getattr(clip, name)[::every] for name in ("keypoints_px", "scores", "limbs_m")}
        return clip._replace(**rows, fps=clip.fps / every)

    takes = read_takes(files_in(data / "real"))
    return {label: list(map(thinned, takes[name])) for label, name in TAKES.items()}


def unsmoothed(lifter: Lifter, clips: list[Clip]) -> list[Motion]:
    motions = []
    for clip in clips:
        lifts = lifter.lift_in_full(clip.keypoints_px, clip.layout, scores=clip.scores, camera=clip.camera)
        skeleton = lifter.frontend.skeleton
        motions.append(Motion(lifts.poses, clip.fps, roots=lifts.roots, seen=lifts.seen, skeleton=skeleton))
    return motions


def in_a_file(motions: list[Motion]) -> list[Motion]:
    return [motion.smoothed() for motion in motions]


def live(motions: list[Motion]) -> list[Motion]:
    """Of clips with the same frames, each as one track of a live loop."""
    first, smoother = motions[0], Smoother()
    poses, roots = (np.stack([getattr(motion, name) for motion in motions]) for name in ("poses", "roots"))
    for frame, time_s in enumerate(first.time_s):
        smoothed = smoother.update_with_roots(poses[:, frame], roots[:, frame], range(len(motions)), time_s)
        poses[:, frame], roots[:, frame] = smoothed
    return [Motion(own, first.fps, roots=path, skeleton=first.skeleton) for own, path in zip(poses, roots, strict=True)]


def limbs_of(motion: Motion) -> np.ndarray:
    return motion.poses[:, [motion.skeleton.joint_names.index(name) for name in LIMB_JOINTS]]


def joint_error_mm(motions: list[Motion], clips: list[Clip]) -> float:
    pairs = (scaled_limbs(limbs_of(motion), clip.limbs_m) for motion, clip in zip(motions, clips, strict=True))
    return float(np.concatenate([errors_mm(*pair) for pair in pairs]).mean())


def knee_error_deg(motion: Motion, clip: Clip) -> float:
    def knees(limbs: np.ndarray) -> np.ndarray:
        return angle_between((limbs[:, KNEES] - limbs[:, HIPS]).T, (limbs[:, ANKLES] - limbs[:, KNEES]).T)

    return np.degrees(np.nanmean(abs(knees(limbs_of(motion)) - knees(clip.limbs_m))))


def root_error_mm(motion: Motion, clip: Clip) -> float:
    """Of the point between the hips, once one scale is fitted."""
    lifted, true = limbs_of(motion)[:, HIPS].mean(axis=1) + motion.roots, clip.limbs_m[:, HIPS].mean(axis=1)
    scale = np.nansum(lifted * true) / np.nansum(np.square(lifted) * np.isfinite(true))
    return errors_mm(scale * lifted, true).mean()


def jitter_mm(motion: Motion, clip: Clip) -> float:
    """The median change of a joint's step from one frame to the next."""
    return 1000 * np.nanmedian(np.linalg.norm(np.diff(limbs_of(motion), 2, axis=0), axis=-1))


def true_contact(clip: Clip) -> tuple[np.ndarray, np.ndarray]:
    """Where (N, 2) each true ankle is clearly planted, and where it is clearly not."""
    ankles, reach = clip.limbs_m[:, ANKLES], max(round(0.05 * clip.fps), 1)
    padded = np.pad(ankles, [(reach, reach), (0, 0), (0, 0)], mode="edge")
    speed_m_s = np.linalg.norm(padded[2 * reach :] - padded[: -2 * reach], axis=-1) * clip.fps / (2 * reach)
    heights_m = ankles @ clip.up - np.nanquantile(ankles @ clip.up, 0.1)
    return (speed_m_s < PLANTED_M_S) & (heights_m < PLANTED_M), (speed_m_s > LIFTED_M_S) | (heights_m > LIFTED_M)


def take_scores(raw: list[Motion], clips: list[Clip]) -> dict[str, float]:
    smooth = in_a_file(raw)
    upright = [motion.upright() for motion in smooth]
    turned_back = [motion.poses @ upright_axes(motion.up.T).swapaxes(1, 2) for motion in upright]
    planted = [Motion(poses, raw[0].fps, skeleton=raw[0].skeleton) for poses in turned_back]
    ways = {"raw": raw, "file": smooth, "live": live(raw)}

    scores = {f"joints, mm: {way}": joint_error_mm(motions, clips) for way, motions in ways.items()}
    scores["joints, mm: feet planted"] = joint_error_mm(planted, clips)
    for label, score in {"knees, degrees": knee_error_deg, "root, mm": root_error_mm, "jitter, mm": jitter_mm}.items():
        scores |= {f"{label}: {way}": np.mean(list(map(score, motions, clips))) for way, motions in ways.items()}
    ups = np.array([motion.up[0] for motion in upright])
    scores["up, degrees"] = np.degrees(angle_between(ups.T, np.transpose([clip.up for clip in clips]))).mean()
    contact = np.array([motion.contact for motion in upright])
    for label, truth in zip(("planted", "lifted"), np.stack(list(map(true_contact, clips)), axis=1), strict=True):
        scores[f"contact, % of {label} feet"] = 100 * contact[truth].mean() if truth.any() else math.nan
    return scores


def print_takes(table: dict[str, list[float]]) -> None:
    print(f"{'':30}" + "".join(f"{name:>10}" for name in (*TAKES, "mean")))
    for label, values in table.items():
        print(f"{label:30}" + "".join(f"{value:10.2f}" for value in (*values, np.nanmean(values))))


def real(lifter: Lifter, data: Path, every: int) -> None:
    """Each take's figures are the means over its cameras."""
    table = defaultdict(list)
    for clips in real_takes(data, every).values():
        for label, value in take_scores(unsmoothed(lifter, clips), clips).items():
            table[label].append(value)
    print_takes(table)
    for way in ("file", "live"):
        print(f"{way} gains {1 - np.mean(table[f'joints, mm: {way}']) / np.mean(table['joints, mm: raw']):.1%}")


def steps(lifter: Lifter, data: Path, every: int) -> None:
    """How many millimetres the joints' error grows by without each step of a filter."""
    table, filters = defaultdict(list), {"file": in_a_file, "live": live}
    for clips in real_takes(data, every).values():
        raw = unsmoothed(lifter, clips)
        whole_mm = {way: joint_error_mm(smooth(raw), clips) for way, smooth in filters.items()}
        for (way, step), (constant, off) in STEPS.items():
            with patch(f"graformer_deploy.motion.{constant}", off):
                table[f"{way}: {step}"].append(joint_error_mm(filters[way](raw), clips) - whole_mm[way])
    print_takes(table)


def videos(lifter: Lifter, data: Path) -> None:
    """Video with no truth, as `lift --smooth --upright` gives it."""
    print(f"{'':16}{'planted, %':>12}{'slide, cm':>12}{'its ankle, cm':>15}{'travel, m':>12}")
    for name in ("golf", "squat", "pushup", "axel", "run", "run_movenet", "outdoor_sport"):
        lifted = lift_file(data / "clips" / f"{name}.npz", lifter, Hints(), MotionOptions(True, upright=True)).lifted
        ankles, roots = limbs_of(lifted.motion())[:, ANKLES] + lifted.root_m[:, None], lifted.root_m[lifted.valid]
        slide_m = max(widest_slide_m(ankles[:, foot], lifted.contact[:, foot]) for foot in (0, 1))
        highest_m, travel_m = ankles[lifted.contact][:, 2].max(initial=0), np.linalg.norm((roots[-1] - roots[0])[:2])
        planted = lifted.contact.mean()
        print(f"{name:16}{100 * planted:12.0f}{100 * slide_m:12.1f}{100 * highest_m:15.1f}{travel_m:12.1f}")


def widest_slide_m(places: np.ndarray, planted: np.ndarray) -> float:
    rows = np.flatnonzero(planted)
    stances = np.split(places[rows], np.flatnonzero(np.diff(rows) > 1) + 1)
    return max(np.linalg.norm(stance[:, None] - stance, axis=-1).max(initial=0) for stance in stances)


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
    lifted = Lifted(people, track, lifter.frontend.skeleton, poses, roots, seen)
    return {
        "tracks": cost(lambda: link_people(people, present)),
        "contact": cost(lambda: lifted.motion().contact),
        "smoothing": cost(lambda: lifted.motion().smoothed()),
        "all, feet planted": cost(lambda: lifted.refined(MotionOptions(smooth=True, upright=True, angles=True))),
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["real", "videos"])
    parser.add_argument("--model", default="body")
    parser.add_argument("--every", type=int, default=1, help="2 takes the real takes at 30 frames a second")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    lifter = Lifter.load(arguments.model)
    print(lifter.description)
    logging.disable(logging.WARNING)  # the notes on up and travel
    on_takes = {"real": partial(real, every=arguments.every), "steps": partial(steps, every=arguments.every)}
    parts = on_takes | {"videos": videos, "growth": growth}
    for part in arguments.parts:
        parts[part](lifter, arguments.data)


if __name__ == "__main__":
    main()
