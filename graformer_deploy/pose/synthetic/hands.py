"""An anatomical generator of right hands.

The palm's axes: x towards the thumb, y along the fingers, z out of the palm. Angles are in degrees.
"""

import numpy as np

from graformer_deploy.pose.synthetic.rotations import X, Y, Z, turn

# Adult means in metres, index to little finger.
_KNUCKLES = np.array([[0.023, 0.090, 0.004], [0.0, 0.091, 0.0], [-0.020, 0.085, 0.003], [-0.038, 0.075, 0.007]])
_PHALANGES = np.array([[0.039, 0.023, 0.023], [0.043, 0.027, 0.024], [0.039, 0.026, 0.024], [0.030, 0.020, 0.021]])
_THUMB_BASE = np.array([0.022, 0.028, 0.016])
_THUMB_BONES = np.array([0.037, 0.033, 0.027])
_FAN = np.array([1.0, 0.15, -0.6, -1.5])  # each finger's share of a spread
_KNUCKLE_LIMITS, _MIDDLE_LIMITS, _TIP_LIMITS = (-25, 92), (-5, 110), (-10, 85)

# (how often, each finger's curl from 0 to 1, the thumb's opposition from 0 to 1)
_GRASPS = [
    (5, [0.03, 0.03, 0.03, 0.03], 0.15),  # open
    (5, [0.20, 0.25, 0.28, 0.30], 0.35),  # at rest
    (4, [0.40, 0.45, 0.45, 0.45], 0.70),  # round a ball or a bottle
    (3, [0.65, 0.70, 0.72, 0.72], 0.75),  # round a handle
    (2, [0.95, 0.95, 0.95, 0.95], 0.70),  # fist
    (1, [0.95, 0.95, 0.95, 0.95], 0.05),  # thumb up
    (2, [0.50, 0.20, 0.15, 0.10], 0.70),  # pinch
    (2, [0.45, 0.55, 0.75, 0.80], 0.70),  # tripod
    (2, [0.03, 0.90, 0.92, 0.92], 0.55),  # point
    (1, [0.03, 0.03, 0.90, 0.90], 0.90),  # two fingers
]


def generate_hands(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 21, 3) in the palm's axes, with the wrist at the origin."""
    curl, opposition = _grasps(count, rng)
    palm = rng.normal(1, 0.06, (count, 1, 3)) * _KNUCKLES + rng.normal(0, 0.002, (count, 4, 3))
    palm[..., Z] += rng.uniform(-0.003, 0.007, (count, 1)) * np.abs(_FAN)  # the arch across the knuckles
    palm[..., Y] += rng.uniform(-0.008, 0.010, (count, 1))  # conventions differ on where the wrist is
    size = rng.normal(1, 0.05, (count, 1, 1)) * rng.normal(1, 0.07, (count, 1, 3))
    lengths = _PHALANGES * size * rng.normal(1, 0.06, (count, 4, 3))

    claw = rng.normal(0, 0.22, (count, 1)) + rng.normal(0, 0.1, (count, 4))  # bend at the knuckles or beyond them
    claw *= np.sqrt(np.clip(curl, 0.05, 1))
    knuckle = np.clip(80 * (curl - claw) + rng.normal(0, 8, (count, 1)), *_KNUCKLE_LIMITS)
    middle = np.clip(100 * (curl + claw), *_MIDDLE_LIMITS)
    tip = np.clip(middle * rng.normal(0.62, 0.15, (count, 1)) + rng.normal(0, 7, (count, 4)), *_TIP_LIMITS)
    freedom = 1 - np.clip(knuckle, 0, 90) / 90  # bent knuckles cannot spread
    spread = (rng.uniform(-3, 16, (count, 1)) * _FAN + rng.normal(0, 4, (count, 4))) * freedom
    spread += rng.normal(-2, 5, (count, 1))

    chains = [_thumb(opposition, rng)]
    for n in range(4):
        frame = turn(Y, -5 * _FAN[n] + rng.normal(0, 4, count)) @ turn(Z, -spread[:, n])  # curled tips converge
        chains.append(_chain(palm[:, n], frame, [knuckle[:, n], middle[:, n], tip[:, n]], lengths[:, n]))
    return np.concatenate([np.zeros((count, 1, 3)), *chains], axis=1)


def _grasps(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Finger curls (count, 4) and thumb oppositions (count,): between two grasps, or each finger for itself."""
    odds = np.array([grasp[0] for grasp in _GRASPS], dtype=float)
    table = np.array([[*curls, thumb] for _, curls, thumb in _GRASPS])
    start, end = table[rng.choice(len(table), (2, count), p=odds / odds.sum())]
    state = start + rng.beta(0.4, 1.0, (count, 1)) * (end - start)
    state = np.where(rng.random((count, 1)) < 0.2, rng.beta(0.5, 0.6, (count, 5)), state)
    curl = state[:, :4] + rng.normal(0, 0.06, (count, 4))
    curl[:, 2] += 0.2 * ((curl[:, 1] + curl[:, 3]) / 2 - curl[:, 2])  # shared tendons drag the ring finger along
    return curl, np.clip(state[:, 4] + rng.normal(0, 0.17, count), -0.1, 1.15)


def _thumb(opposition: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    count = len(opposition)
    base = _THUMB_BASE + rng.normal(0, [0.003, 0.006, 0.005], (count, 3))
    around = np.clip(15 + 65 * opposition + rng.normal(0, 12, count), -5, 105)  # from beside the palm to before it
    away = np.clip(rng.normal(40, 11, count), 12, 68)  # from the fingers' direction
    frame = turn(Y, -around) @ turn(Z, -away) @ turn(Y, rng.normal(-55, 15, count))
    bends = [
        np.zeros(count),
        np.clip(5 + 32 * opposition + rng.normal(0, 13, count), -15, 70),
        np.clip(-3 + 38 * opposition + rng.normal(0, 20, count), -30, 85),
    ]
    return _chain(base, frame, bends, _THUMB_BONES * rng.normal(1, 0.08, (count, 3)))


def _chain(base: np.ndarray, frame: np.ndarray, bends: list[np.ndarray], lengths: np.ndarray) -> np.ndarray:
    """A digit's four joints (N, 4, 3). It points along its frame's y and bends towards its z."""
    joints = [base]
    for bend, length in zip(bends, lengths.T, strict=True):
        frame = frame @ turn(X, bend)
        joints.append(joints[-1] + frame[:, :, Y] * length[:, None])
    return np.stack(joints, axis=1)
