"""People over time: tracks, smoothing, bone lengths, upright axes, rotations and angles."""
