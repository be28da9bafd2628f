"""One person's joints as the markers of a TRC file, for OpenSim: metres, y up."""

from pathlib import Path

import numpy as np

from graformer_deploy.formats.writers.one_track import even_track, separated_rows
from graformer_deploy.motion.motion import Motion
from graformer_deploy.system.files import printable, write_whole


def write_trc(motion: Motion, path: str | Path) -> None:
    """Write one person's motion. Frames with no pose, beyond a short gap, hold NaN."""
    path, track = Path(path), even_track(motion)
    names, frames = motion.skeleton.joint_names, len(track.time_s)
    facts = {
        "DataRate": f"{track.fps:.9g}",
        "CameraRate": f"{track.fps:.9g}",
        "NumFrames": frames,
        "NumMarkers": len(names),
        "Units": "m",
        "OrigDataRate": f"{track.fps:.9g}",
        "OrigDataStartFrame": 1,
        "OrigNumFrames": frames,
    }
    header = [
        ["PathFileType", "4", "(X/Y/Z)", "_".join(printable(path.name).split())],
        list(facts),
        list(map(str, facts.values())),
        ["Frame#", "Time", *(cell for name in names for cell in ("_".join(name.split()), "", ""))],
        ["", "", *(f"{axis}{marker}" for marker in range(1, len(names) + 1) for axis in "XYZ")],
        [],
    ]
    markers = np.where(track.known[:, None], track.joints_m.reshape(frames, -1), np.nan)
    rows = separated_rows(np.column_stack([track.time_s, markers]), b"\t")
    lines = ["\t".join(cells).encode() for cells in header]
    lines += [b"%d\t%b" % (number, row.replace(b"null", b"NaN")) for number, row in enumerate(rows, 1)]
    write_whole(path, b"\n".join([*lines, b""]))
