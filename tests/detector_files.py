"""The same people, written as each detector would write them."""

import csv
import json

import numpy as np

from graformer_deploy.pose.layouts import LAYOUTS
from graformer_deploy.pose.skeleton import BODY16
from graformer_deploy.pose.synthetic.scenes import synthetic_poses

SIZE, FRAMES = (1280, 960), [8, 9, 10, 11]
_BODY = dict(zip(BODY16.joint_names, synthetic_poses(BODY16, 4).keypoints_px.round(2).swapaxes(0, 1), strict=True))
_FACE = {"nose": (0, 5), "left_eye": (4, 0), "right_eye": (-4, 0), "left_ear": (9, 2), "right_ear": (-9, 2)}


def points(layout="coco17"):
    """(frames, K, 3). Points that COCO lacks are somewhere else, and the last frame's left wrist is unsure."""
    coco = {name: _BODY["head"] + _FACE[name] if name in _FACE else _BODY[name] for name in LAYOUTS["coco17"]}
    values = np.stack([coco.get(name, np.full((4, 2), 77.5)) for name in LAYOUTS[layout]], axis=1)
    scores = np.full((*values.shape[:2], 1), 0.875)
    scores[3, LAYOUTS[layout].index("left_wrist")] = 0.125
    return np.concatenate([values, scores], axis=2)


def fractions(layout="coco17"):
    return points(layout) / [*SIZE, 1]


def write_json(path, content):
    path.write_text(json.dumps(content, default=np.ndarray.tolist))
    return path


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def _instances(layout):
    people = [{"keypoints": person[:, :2], "keypoint_scores": person[:, 2]} for person in points(layout)]
    return [{"frame_id": frame, "instances": [person]} for frame, person in zip(FRAMES, people, strict=True)]


def mmpose_demo(path):
    meta = {"keypoint_id2name": dict(enumerate(LAYOUTS["wholebody133"]))}
    return write_json(path, {"meta_info": meta, "instance_info": _instances("wholebody133")})


def mmpose_inferencer(path):
    return write_json(path, _instances("halpe26"))


def alphapose(path):
    people = zip(FRAMES, points("halpe26"), strict=True)
    records = [{"image_id": f"{frame}.jpg", "keypoints": person.ravel(), "idx": [[3.0]]} for frame, person in people]
    return write_json(path, sorted(records, key=lambda record: record["image_id"]))


def coco_results(path):
    people = zip(FRAMES, points(), strict=True)
    return write_json(path, [{"image_id": frame, "keypoints": person.ravel(), "score": 1} for frame, person in people])


def openpose(path, layout="coco18"):
    path.mkdir()
    for frame, person in zip(FRAMES, points(layout), strict=True):
        record = {"person_id": [-1], "pose_keypoints_2d": (person * (person[:, 2:] > 0.2)).ravel()}
        write_json(path / f"clip2_{frame:012}_keypoints.json", {"version": 1.3, "people": [record]})
    return path


def ultralytics_txt(path):
    path.mkdir()
    for frame, person in zip(FRAMES, fractions(), strict=True):
        (path / f"clip_{frame}.txt").write_text(f"0 0.5 0.5 0.2 0.7 {' '.join(map(str, person.ravel()))} 0.9 3\n")
    return path


def ultralytics_json(path):
    path.mkdir()
    for frame, person in zip(FRAMES, points(), strict=True):
        keypoints = dict(zip(["x", "y", "visible"], person.T, strict=True))
        write_json(path / f"{frame}.json", [{"box": {}, "track_id": 3, "keypoints": keypoints}])
    return path


def mediapipe_wide(path):
    header = ["frame", *(f"{axis}{n}" for n in range(1, 34) for axis in "xyzv")]
    people = np.insert(fractions("mediapipe33"), 2, -0.25, axis=2)
    return write_csv(path, [header, *([frame, *person.ravel()] for frame, person in zip(FRAMES, people, strict=True))])


def mediapipe_long(path):
    rows = [
        [frame, name.upper(), x, y, -0.25, score]
        for frame, person in zip(FRAMES, fractions("mediapipe33"), strict=True)
        for name, (x, y, score) in zip(LAYOUTS["mediapipe33"], person, strict=True)
    ]
    return write_csv(path, [["frame", "landmark", "x", "y", "z", "visibility"], *rows])


def deeplabcut(path, individual=None):
    names = [name.replace("left_", "L").replace("right_", "R") for name in LAYOUTS["coco17"]][::-1]
    header = [
        ["scorer", *["net"] * 51],
        ["bodyparts", *np.repeat(names, 3)],
        ["coords", *["x", "y", "likelihood"] * 17],
    ]
    header[1:1] = [["individuals", *[individual] * 51]] if individual else []
    return write_csv(path, [*header, *([frame, *p[::-1].ravel()] for frame, p in zip(FRAMES, points(), strict=True))])


def named_csv(path):
    header = ["frame", *(f"{name}_{axis}" for name in LAYOUTS["coco17"] for axis in ("x", "y", "score"))]
    return write_csv(
        path, [header, *([frame, *person.ravel()] for frame, person in zip(FRAMES, points(), strict=True))]
    )


def bare_csv(path):
    return write_csv(path, points("halpe26").reshape(4, -1))


def plain_npy(path):
    with path.open("wb") as file:
        np.save(file, points("halpe136"))
    return path


def plain_npz(path):
    with path.open("wb") as file:
        np.savez(
            file, keypoints_px=points("body25")[..., :2], scores=points("body25")[..., 2], layout="body25", frame=FRAMES
        )
    return path


def videopose3d(path):
    clip = np.where(points()[..., 2:] > 0.2, points()[..., :2], np.nan).astype(np.float32)
    metadata = {"layout_name": "coco", "video_metadata": {"clip.mp4": {"w": SIZE[0], "h": SIZE[1]}}}
    with path.open("wb") as file:
        np.savez_compressed(file, positions_2d={"clip.mp4": {"custom": [clip]}}, metadata=metadata)
    return path


TABLES = [mediapipe_wide, mediapipe_long, deeplabcut, named_csv, bare_csv]
WRITERS = [
    *(mmpose_demo, mmpose_inferencer, alphapose, coco_results, openpose, ultralytics_txt, ultralytics_json),
    *(*TABLES, plain_npy, plain_npz, videopose3d),
]
