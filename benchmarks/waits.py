"""What a user waits for: wall time and peak memory of whole commands, small and large, on generated files.

python benchmarks/waits.py
"""

import os
import subprocess
import sys
import tempfile
import time

MAKE_FILES = """
import json, numpy as np
from graformer_deploy.pose.skeleton import H36M17
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
poses = synthetic_poses(H36M17, 100_000, seed=11)
np.savez("labelled.npz", keypoints_px=poses.keypoints_px[:10_000], positions_m=poses.positions_m[:10_000])
points = np.pad(poses.keypoints_px, ((0, 0), (0, 0), (0, 1)), constant_values=0.9).round(2)
for count in (100, 100_000, 1_000_000):
    np.save(f"{count}.npy", np.resize(points.astype("f4"), (count, 17, 3)))
rows = points.reshape(-1, 51)
json.dump([{"image_id": n // 2, "keypoints": row} for n, row in enumerate(rows.tolist())], open("100000.json", "w"))
np.savetxt("100000.csv", rows, "%g", ",", header=",".join(f"{a}{n}" for n in range(17) for a in "xyc"), comments="")
"""
LOAD = "import numpy as np, graformer_deploy as g; g.Lifter.load({!r}).run(np.zeros((1, {}, 2)))"
IN_PROCESS = """
import timeit, numpy as np, graformer_deploy as g
from graformer_deploy.pose.synthetic.scenes import synthetic_inputs
lifter, points = g.Lifter.load("graformer-bundle"), np.load("100000.npy")
pixels, scores = points[..., :2].copy(), points[..., 2].copy()
x = synthetic_inputs(lifter.frontend, 100_000)
for count, repeat in ((1, 2000), (64, 100), (100_000, 3)):
    lift = lambda: lifter.lift(pixels[:count], "h36m17", (1000, 1000), scores[:count])
    run = lambda: lifter.run(x[:count])
    times = np.median([[timeit.timeit(call, number=1) for call in (run, lift)] for _ in range(repeat)], axis=0)
    print(f"{count} poses: Lifter.run {1000 * times[0]:.3f} ms, Lifter.lift {1000 * times[1]:.3f} ms")
"""
LIFT = "lift --model graformer-bundle --image-size 1000x1000"
COMMANDS = [
    "--help",
    "compile --precision fp16",
    "compile --precision int8 --out int8",
    "compile body-small --out small",
    "compile hand --out hands",
    "check",
    "check --data labelled.npz",
    "eval --data labelled.npz",
    "bench --batch 64",
    *(f"{LIFT} {count}.npy --layout h36m17 --out out.npz" for count in (100, 100_000, 1_000_000)),
    f"{LIFT} 100000.json --layout h36m17 --out out.json",
    f"{LIFT} 100000.csv --layout h36m17 --out out.csv",
    f"{LIFT} 100000.npy --layout h36m17 --out out.npz --smooth",
]


def timed(label: str, *arguments: str) -> None:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    print(
        f"{time.perf_counter() - began:7.2f} s {usage.ru_maxrss // 1024:5} MB  {label}",
        "FAILED" if status else "",
        flush=True,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["GFDEPLOY_CACHE"] = f"{directory}/cache"  # cold
        subprocess.run([sys.executable, "-c", MAKE_FILES], check=True)
        for command in COMMANDS:
            timed(f"gfdeploy {command}", "-m", "graformer_deploy", *command.split())
        for model, joints in (("graformer-bundle", 16), ("hands", 21), ("body", 16), ("body", 16)):
            timed(f"Lifter.load({model!r}) to the first result", "-c", LOAD.format(model, joints))
        subprocess.run([sys.executable, "-c", IN_PROCESS], check=True)


if __name__ == "__main__":
    main()
