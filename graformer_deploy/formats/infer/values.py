"""What each of a point's values is, and the scale of its score."""

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import split
from graformer_deploy.formats.readers.rows import Rows
from graformer_deploy.formats.recurrence import centres_and_sizes, known_median
from graformer_deploy.formats.schema import DEFAULT, FILE, GUESS, Schema

MAX_SCORE = 5.0  # on the scale of 1, which AlphaPose's and RTMPose's pass
_SCALES = (10, 100, 255, 1000)


def settle_values(sample: Rows, schema: Schema) -> Schema:
    if not len(sample):
        raise InputError("it holds no people: every point is empty, zero or negative")
    if sample.value_names is not None or sample.values.shape[2] == 2:
        schema = schema.settled(FILE, values=sample.value_names or ("x", "y"))
    elif schema.values is None:
        schema = schema.settled(GUESS, values=guess_values(sample.values, sample.scores is not None))
    xy, scores, depth, *_ = split(sample, schema)
    if scores is None or schema.score_scale is not None:
        return schema
    scores = scores[(xy > 0).any(axis=2) & np.isfinite(scores)]
    if depth is not None and xy.shape[1] == 21 and not scores.any():
        return schema.settled("MediaPipe", score_scale="none")  # its hands have a visibility, which it leaves at 0
    if (scores > 1).any() and np.mean((scores < 0) & (scores != -1)) > 0.02:
        return schema.settled(GUESS, score_scale="logit")
    top = np.quantile(scores[scores > 0], 0.95) if (scores > 0).any() else 0
    if top <= MAX_SCORE:
        return schema.settled(DEFAULT, score_scale="1")
    if (scale := _scale_for(top)) is None:
        raise InputError(f"its scores reach {top:g}; give the highest that they can be with --score-scale")
    return schema.settled(GUESS, score_scale=str(scale))


def guess_values(values: np.ndarray, has_scores: bool) -> tuple[str, ...]:
    """For (N, K, C), and whether the scores are known to stand elsewhere."""
    if values.shape[1] > 2 and values.shape[2] > 2 and (np.diff(values[..., 0], axis=1) == 1).all():
        return "skip", *guess_values(values[..., 1:], has_scores)  # each point starts with its own number
    if values.shape[2] < 2:
        raise InputError("each point has only one number; expected x and y")
    xy = values[..., :2]
    rest = np.where((xy > 0).any(axis=2, keepdims=True), values[..., 2:], np.nan)  # a sentinel's third is often -1 too
    kinds = [_kind_of(rest[..., place], xy) for place in range(rest.shape[2])]
    likeliest = ["score", "logit or z", "weak score", "high score"]
    candidates = [] if has_scores else [kinds.index(kind) for kind in likeliest if kind in kinds]
    if not candidates and not has_scores and "unclear" in kinds:
        raise InputError(
            "the value after x and y may be a score or a depth; add --values x,y,z, "
            "or --values x,y,score with --score-scale, the highest that a score can be"
        )
    score = candidates[0] if candidates else None
    depth = next((place for place, kind in enumerate(kinds) if kind.endswith("z") and place != score), None)
    return "x", "y", *({score: "score", depth: "z"}.get(place, "skip") for place in range(len(kinds)))


def _kind_of(column: np.ndarray, xy: np.ndarray) -> str:
    """What a value (N, K) of each point looks like."""
    known = column[np.isfinite(column)]
    if not known.any():
        return "filler"
    low, top = np.quantile(known, [0.02, 0.98])
    peaks = np.fmax.reduce(column, axis=1)
    # MediaPipe measures z from a hand's wrist, and from the middle of a body's hips.
    origin = column[:, 0] if column.shape[1] == 21 else column[:, 23:25].sum(axis=1) / 2
    has_origin = column.shape[1] >= 21 and known_median(np.abs(origin)) < (0.02 if low < 0 else 1e-4) * (top - low)
    if has_origin and (low < 0 or column.shape[1] == 21):
        return "z"
    if low < 0:
        size = known_median(centres_and_sizes(xy)[1])
        in_other_units = size < 5 or top - low < 0.1 * size
        return "logit or z" if 2 < known_median(peaks) < 30 and in_other_units else "z"
    if top <= MAX_SCORE:
        return "weak score" if top < 0.5 else "score" if top <= 1.5 else "high score"
    if (scale := _scale_for(top)) is None:
        return "z"
    # Some of a person's scores are far below their best. Their points' distances from the camera are all alike.
    has_lows = (column < 0.4 * peaks[:, None]).any()
    if top > 0.8 * scale and (has_lows or low > 0.3 * scale):
        return "high score"
    return "unclear" if has_lows else "distance"


def _scale_for(top: float) -> int | None:
    return next((scale for scale in _SCALES if top <= 1.1 * scale), None)
