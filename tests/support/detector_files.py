"""The same people, written as each detector or script would write them. The joint orders are copied from upstream."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np

CASES = Path(__file__).parents[1] / "data" / "cases"
SIZE, FRAMES = (1280, 960), [8, 9, 10, 11]

COCO = """nose left_eye right_eye left_ear right_ear left_shoulder right_shoulder left_elbow right_elbow left_wrist
right_wrist left_hip right_hip left_knee right_knee left_ankle right_ankle"""
_HAND = " ".join(f"hand{n}" for n in range(42))
_FACE = " ".join(f"face{n}" for n in range(68))
_HALPE = f"{COCO} head neck hip left_big_toe right_big_toe left_small_toe right_small_toe left_heel right_heel"
_FEET = "left_big_toe left_small_toe left_heel right_big_toe right_small_toe right_heel"
ORDERS = {
    name: order.split()
    for name, order in {
        "coco17": COCO,
        "halpe26": _HALPE,
        "halpe136": f"{_HALPE} {_FACE} {_HAND}",
        "wholebody133": f"{COCO} {_FEET} {_FACE} {_HAND}",
        "body25b": f"{COCO} upper_neck head_top {_FEET}",
        "trt_pose18": f"{COCO} neck",
        "coco18": """nose neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist right_hip
            right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear""",
        "body25": f"""nose neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist mid_hip
            right_hip right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear
            {_FEET}""",
        "mediapipe33": """nose left_eye_inner left_eye left_eye_outer right_eye_inner right_eye right_eye_outer
            left_ear right_ear mouth_left mouth_right left_shoulder right_shoulder left_elbow right_elbow left_wrist
            right_wrist left_pinky right_pinky left_index right_index left_thumb right_thumb left_hip right_hip
            left_knee right_knee left_ankle right_ankle left_heel right_heel left_foot_index right_foot_index""",
        "mpii16": """right_ankle right_knee right_hip left_hip left_knee left_ankle pelvis thorax upper_neck head_top
            right_wrist right_elbow right_shoulder left_shoulder left_elbow left_wrist""",
        "mpi15": """head_top neck right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist right_hip
            right_knee right_ankle left_hip left_knee left_ankle chest""",
        "crowdpose14": """left_shoulder right_shoulder left_elbow right_elbow left_wrist right_wrist left_hip
            right_hip left_knee right_knee left_ankle right_ankle head_top neck""",
        "aic14": """right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist right_hip right_knee
            right_ankle left_hip left_knee left_ankle head_top neck""",
        "lsp14": """right_ankle right_knee right_hip left_hip left_knee left_ankle right_wrist right_elbow
            right_shoulder left_shoulder left_elbow left_wrist neck head_top""",
        "coco13": """nose left_shoulder right_shoulder left_elbow right_elbow left_wrist right_wrist left_hip right_hip
            left_knee right_knee left_ankle right_ankle""",
    }.items()
}
NAMES = ORDERS["coco17"]

_PIXELS = np.load(CASES / "control.npy")[:4]
_PIXELS[:, :5] += [(0, 5), (4, 0), (-4, 0), (9, 2), (-9, 2)]  # the file has the whole face at one place
BODY = dict(zip(NAMES, _PIXELS.round(2).swapaxes(0, 1), strict=True))
BODY["head_top"] = BODY["nose"]


def points(layout="coco17"):
    """(frames, K, 3). Points that COCO lacks are somewhere else, and the last frame's left wrist was not found."""
    values = np.stack([BODY.get(name, np.full((4, 2), (77.5, 66.5))) for name in ORDERS[layout]], axis=1)
    scores = np.full((*values.shape[:2], 1), 0.875)
    scores[3, ORDERS[layout].index("left_wrist")] = 0.03125
    return np.concatenate([values, scores], axis=2)


def fractions(layout="coco17"):
    return points(layout) / [*SIZE, 1]


def mediapipe():
    """(frames, 33, 4): x, y, z and visibility."""
    return np.insert(fractions("mediapipe33"), 2, np.linspace(-0.25, 0.25, 33), axis=2)


def framed(people):
    return zip(FRAMES, people, strict=True)


def write_json(path, content):
    path.write_text(json.dumps(content, default=np.ndarray.tolist))
    return path


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)
    return path


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)
    return path


def write_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)
    return path


def _instances(layout):
    people = [{"keypoints": person[:, :2], "keypoint_scores": person[:, 2]} for person in points(layout)]
    return [{"frame_id": frame, "instances": [person]} for frame, person in framed(people)]


def mmpose_demo(path):
    meta = {"keypoint_id2name": dict(enumerate(ORDERS["wholebody133"])), "skeleton_links": [[0, 1]] * 19}
    return write_json(path, {"meta_info": meta, "instance_info": _instances("wholebody133")})


def mmpose_inferencer(path):
    return write_json(path, _instances("halpe26"))


def alphapose(path):
    people = framed(points("halpe26"))
    records = [{"image_id": f"{frame}.jpg", "keypoints": person.ravel(), "idx": [[3.0]]} for frame, person in people]
    return write_json(path, sorted(records, key=lambda record: record["image_id"]))


def coco_results(path):
    return write_json(path, [{"image_id": n, "keypoints": p.ravel(), "score": 1} for n, p in framed(points())])


def coco_annotations(path):
    images = [{"id": n, "file_name": f"{n}.jpg", "width": SIZE[0], "height": SIZE[1]} for n in FRAMES]
    annotations = [{"id": 70 + n, "image_id": n, "keypoints": p[::-1].ravel()} for n, p in framed(points())]
    return write_json(path, {"images": images, "annotations": annotations, "categories": [{"keypoints": NAMES[::-1]}]})


def openpose(path, layout="coco18"):
    path.mkdir()
    for frame, person in framed(points(layout)):
        record = {
            "person_id": [-1],
            "face_keypoints_2d": [5.0] * 210,
            "hand_left_keypoints_2d": [6.0] * 63,
            "pose_keypoints_2d": (person * (person[:, 2:] > 0.2)).ravel(),
        }
        write_json(path / f"clip2_{frame:012}_keypoints.json", {"version": 1.3, "people": [record]})
    return path


def ultralytics_txt(path):
    path.mkdir()
    for frame, person in framed(fractions()):
        (path / f"clip_{frame}.txt").write_text(f"0 0.5 0.5 0.2 0.7 {' '.join(map(str, person.ravel()))} 0.9 3\n")
    return path


def ultralytics_json(path):
    path.mkdir()
    for frame, person in framed(points()):
        keypoints = dict(zip(["x", "y", "visible"], person.T, strict=True))
        write_json(path / f"{frame}.json", [{"box": {}, "track_id": 3, "keypoints": keypoints}])
    return path


def mediapipe_objects(path):
    def landmarks(person):
        return [dict(zip(["x", "y", "z", "visibility"], point, strict=True)) for point in person.tolist()]

    frames = [
        {"frame_index": frame, "world_landmarks": landmarks(person - 0.5), "landmarks": landmarks(person)}
        for frame, person in framed(mediapipe())
    ]
    return write_json(path, {"video_info": {"fps": 25, "width": SIZE[0], "height": SIZE[1]}, "frames": frames})


def posenet(path):
    def keypoints(person):
        named = zip(NAMES, person.tolist(), strict=True)
        return [
            {"part": name.title().replace("_", ""), "score": s, "position": {"x": x, "y": y}}
            for name, (x, y, s) in named
        ]

    return write_json(path, [{"frame": n, "pose": {"keypoints": keypoints(p)[::-1]}} for n, p in framed(points())])


def keyed_by_frame_and_name(path):
    frames = {f"frame_{n}": {"person_0": dict(zip(NAMES, p, strict=True))} for n, p in framed(points())}
    return write_json(path, frames)


def keyed_by_number_with_gaps(path):
    frames = {n: {k: point[:2] for k, point in enumerate(p) if point[2] > 0.2} for n, p in framed(points("coco18"))}
    return write_json(path, frames)


def json_lines_with_scores_beside(path):
    lines = [{"frame": n, "keypoints": [p[:, :2].tolist()], "scores": [p[:, 2].tolist()]} for n, p in framed(points())]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def json_with_nan(path):
    people = np.where(points()[..., 2:] > 0.2, points()[..., :2], np.nan)
    return write_json(path, [{"frame": frame, "joints": person} for frame, person in framed(people)])


def json_records(path):
    with named_csv(path).open() as file:
        records = [{key: float(cell) for key, cell in row.items()} for row in csv.DictReader(file)]
    return write_json(path, records)


def json_columns(path):
    return write_json(path, {"frame": FRAMES, **dict(zip(NAMES, points().swapaxes(0, 1), strict=True))})


def numbers_as_text(path):
    return write_json(path, [{"frame": str(n), "keypoints": p.astype(str)} for n, p in framed(points())])


def mediapipe_wide(path):
    header = ["frame", *(f"{axis}{n}" for n in range(1, 34) for axis in "xyzv")]
    return write_csv(path, [header, *([frame, *person.ravel()] for frame, person in framed(mediapipe()))])


def mediapipe_long(path):
    rows = [
        [frame, name.upper(), *point]
        for frame, person in framed(mediapipe())
        for name, point in zip(ORDERS["mediapipe33"], person, strict=True)
    ]
    return write_csv(path, [["frame", "landmark", "x", "y", "z", "visibility"], *rows])


def holistic_wide(path):
    parts = {"face": 6, "pose": 33, "left_hand": 21}
    header = [f"{part}_{n}_{axis}" for part, count in parts.items() for n in range(count) for axis in "xyzv"]
    rows = ([frame, *[0.25] * 24, *person.ravel(), *[0.5] * 84] for frame, person in framed(mediapipe()))
    return write_csv(path, [["Frame #", *header], *rows])


def deeplabcut(path, individual=None):
    names = [name.replace("left_", "L").replace("right_", "R") for name in NAMES][::-1]
    header = [
        ["scorer", *["net"] * 51],
        ["bodyparts", *np.repeat(names, 3)],
        ["coords", *["x", "y", "likelihood"] * 17],
    ]
    header[1:1] = [["individuals", *[individual] * 51]] if individual else []
    return write_csv(path, [*header, *([frame, *p[::-1].ravel()] for frame, p in framed(points()))])


def named_csv(path):
    header = ["frame", *(f"{name}_{axis}" for name in NAMES for axis in ("x", "y", "score"))]
    return write_csv(path, [header, *([frame, *person.ravel()] for frame, person in framed(points()))])


def camel_case_with_a_box(path):
    names = [name.title().replace("_", "") + axis for name in NAMES for axis in ("X", "Y", "Conf")]
    rows = ([frame, 1, 2, 3, 4, *(p * [1, 1, 100]).ravel(), "walk"] for frame, p in framed(points()))
    return write_csv(path, [["FrameId", "x1", "y1", "x2", "y2", *names, "class"], *rows])


def bare_csv(path):
    return write_csv(path, points("halpe26").reshape(4, -1))


def a_row_for_each_point(path):
    return write_csv(path, [["Landmark_X", "Landmark_Y", "Landmark_Conf"], *points().reshape(-1, 3)])


def bare_rows_of_points(path):
    return write_csv(path, mediapipe().reshape(-1, 4))


def printed_arrays(path):
    return write_csv(path, [["frame", "keypoint", "Knee angle"], *([n, str(p), 90] for n, p in framed(points()))])


def scores_by_name(path):
    def by_name(values):
        return dict(zip(NAMES, values, strict=True))

    frames = [{"frame": n, "joints": by_name(p[:, :2]), "scores": by_name(p[:, 2])} for n, p in framed(points())]
    return write_json(path, frames)


def lists_in_cells(path):
    rows = ([frame, *map(tuple, person.tolist())] for frame, person in framed(points()))
    return write_csv(path, [["frame", *NAMES], *rows])


def savetxt(path):
    np.savetxt(path, np.column_stack([FRAMES, points().reshape(4, -1)]))
    return path


def plain_npy(path):
    return write_npy(path, points("halpe136"))


def flat_npy(path):
    return write_npy(path, mediapipe().reshape(4, -1))


def boxed_npy(path):
    return write_npy(path, np.column_stack([np.full((4, 4), 310.5), [0.9] * 4, points().reshape(4, -1)]))


def npy_for_each_frame(path):
    path.mkdir()
    for frame, person in framed(mediapipe()):
        np.save(path / f"{frame}.npy", person.ravel())
    return path


def plain_npz(path):
    values = points("body25")
    return write_npz(path, keypoints_px=values[..., :2], scores=values[..., 2], layout="body25", frame=FRAMES)


def pickled_frames(path):
    path.write_bytes(pickle.dumps([{"frame": frame, "keypoints": person[None]} for frame, person in framed(points())]))
    return path


def videopose3d(path):
    clip = np.where(points()[..., 2:] > 0.2, points()[..., :2], np.nan).astype(np.float32)
    metadata = {"layout_name": "coco", "video_metadata": {"clip.mp4": {"w": SIZE[0], "h": SIZE[1]}}}
    return write_npz(path, positions_2d={"clip.mp4": {"custom": [clip]}}, metadata=metadata)


TABLES = [mediapipe_wide, mediapipe_long, holistic_wide, deeplabcut, named_csv, camel_case_with_a_box, bare_csv]
UNNUMBERED = [bare_csv, a_row_for_each_point, bare_rows_of_points, plain_npy, flat_npy, boxed_npy, videopose3d]
WRITERS = [
    *(mmpose_demo, mmpose_inferencer, alphapose, coco_results, coco_annotations, openpose),
    *(ultralytics_txt, ultralytics_json, mediapipe_objects, posenet, keyed_by_frame_and_name),
    *(keyed_by_number_with_gaps, json_lines_with_scores_beside, json_with_nan, json_records),
    *(json_columns, numbers_as_text, scores_by_name),
    *(*TABLES, lists_in_cells, savetxt, a_row_for_each_point, bare_rows_of_points, printed_arrays),
    *(plain_npy, flat_npy, boxed_npy, npy_for_each_frame, plain_npz, pickled_frames, videopose3d),
]
