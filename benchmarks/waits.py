"""What a user waits for: wall time and peak memory of whole commands, small and large, on generated files.

python benchmarks/waits.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

from page import print_table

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
LOAD = "import numpy as np, graformer_deploy as g; g.Lifter.load({!r}).run(np.zeros((1, 16, 2)))"
LIFT_OPTIONS = " --model graformer-bundle --image-size 1000x1000 --layout h36m17"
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
    *(f"lift {count}.npy{LIFT_OPTIONS} --out out.npz" for count in (100, 100_000, 1_000_000)),
    f"lift 100000.json{LIFT_OPTIONS} --out out.json",
    f"lift 100000.csv{LIFT_OPTIONS} --out out.csv",
    f"lift 100000.npy{LIFT_OPTIONS} --out out.npz --smooth",
]


def timed(label: str, *arguments: str) -> list[str]:
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return [label, "failed" if status else f"{time.perf_counter() - began:.2f}", str(usage.ru_maxrss // 1024)]


def rows() -> Iterator[list[str]]:
    for command in COMMANDS:
        yield timed(f"`gfdeploy {command.replace(LIFT_OPTIONS, '')}`", "-m", "graformer_deploy", *command.split())
    for model, when in (("graformer-bundle", ""), ("body", ", the first time"), ("body", ", later")):
        yield timed(f'`Lifter.load("{model}")` to the first result{when}', "-c", LOAD.format(model))


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        os.environ["GFDEPLOY_CACHE"] = f"{directory}/cache"  # cold
        subprocess.run([sys.executable, "-c", MAKE_FILES], check=True)
        print_table(["What", "Seconds", "Peak MB"], rows())


if __name__ == "__main__":
    main()
