"""What to do with a detector's weak points: drop them, use them all, or `lift`'s default.

python -m benchmarks.scores REAL_TAKES [MODEL]
"""

import sys
from pathlib import Path

from benchmarks.accuracy import take_errors_mm
from graformer_deploy import Lifter

MIN_SCORES = {"default": None, "cut at 0.3": 0.3, "use all": 0.0}


def main(folder: str, model: str = "body") -> None:
    lifter = Lifter.load(model)
    errors_mm = {rule: take_errors_mm(lifter, Path(folder), min_score) for rule, min_score in MIN_SCORES.items()}
    print(*(f"{rule:>10}" for rule in MIN_SCORES), " MPJPE in mm")
    for take in errors_mm["default"]:
        print(*(f"{errors_mm[rule][take]:10.1f}" for rule in MIN_SCORES), "", take)


if __name__ == "__main__":
    main(*sys.argv[1:])
