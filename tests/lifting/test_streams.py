"""`gfdeploy lift - --out -`."""

import gc
import io
import json
import subprocess
import sys
import tracemalloc

import detector_files as files
import numpy as np
import pytest
from helpers import ROOT, error_of, shared
from hypothesis import given, settings
from hypothesis import strategies as st

from graformer_deploy import InputError
from graformer_deploy.formats.hints import Hints
from graformer_deploy.lifting.file import lift_file
from graformer_deploy.lifting.stream import MAX_LINE_BYTES, Stream
from graformer_deploy.motion.options import MotionOptions

PERSON = files.points()[0]
WIDE = (1920, 1080)


class LineByLine(io.BytesIO):
    """As from a live detector: no line has arrived before the last is answered."""

    def read1(self, size):
        return self.readline()


sources = pytest.mark.parametrize("source", [io.BytesIO, LineByLine])


def streamed(lifter, source, smooth=True, **hints):
    Stream(lifter, Hints(**hints), MotionOptions(smooth)).run(source, sink := io.BytesIO())
    return list(map(json.loads, sink.getvalue().splitlines()))


def case(name):
    return shared(f"cases/stream_{name}.jsonl").read_bytes()


def column(frames, key):
    return [[person[key] for person in frame["people"]] for frame in frames]


def line(content):
    return json.dumps(content, default=np.ndarray.tolist).encode() + b"\n"


def answers(lifter, lines, smooth=True):
    stream = Stream(lifter, Hints(image_size=files.SIZE), MotionOptions(smooth))
    return [json.loads(stream.answer(line(content))) for content in lines]


def test_a_stream_answers_each_line_before_the_next_is_sent(bundle):
    command = [sys.executable, "-m", "graformer_deploy", "lift", "-", "--out", "-", "--model", bundle]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        for frame, people in enumerate([[PERSON], [], [PERSON + [300, 0, 0], PERSON]]):
            process.stdin.write(line(people))
            process.stdin.flush()
            answer = json.loads(process.stdout.readline())
            assert (answer["frame"], len(answer["people"])) == (frame, len(people))
        assert [person["track"] for person in answer["people"]] == [1, 0]
        process.stdin.close()
    assert process.returncode == 0


def test_a_stream_gives_lifts_poses_and_smooths_them(lifter):
    noisy = PERSON + np.random.default_rng(0).normal(0, 2, (40, 17, 3)) * [1, 1, 0]
    lines = [{"timestamp": 500 + 40 * n, "people": [{"id": 7, "keypoints": person}]} for n, person in enumerate(noisy)]
    raw, smooth = answers(lifter, lines, smooth=False), answers(lifter, lines)
    assert [frame["time_s"] for frame in smooth[1:3]] == [0.54, 0.58]
    assert {frame["people"][0]["track"] for frame in smooth} == {7}
    raw, smooth = (np.array([frame["people"][0]["positions_m"] for frame in frames]) for frames in (raw, smooth))
    np.testing.assert_allclose(raw, lifter.lift(noisy[..., :2], "coco17", files.SIZE), atol=2e-5)
    assert np.diff(smooth, axis=0).std() < 0.6 * np.diff(raw, axis=0).std()


def test_a_stream_keeps_named_ids_and_the_numbers_of_empty_frames(lifter):
    def frame(number, *names):
        return {"frame": number, "people": [{"person": name, "keypoints": PERSON} for name in names]}

    frames = answers(lifter, [frame(4, "Ann"), frame(6), frame(9, "Bo", "Ann")])
    assert [frame["frame"] for frame in frames] == [4, 6, 9]
    assert [(person["track"], person["track_name"]) for person in frames[2]["people"]] == [(1, "Bo"), (0, "Ann")]


def test_a_streams_next_video_owes_nothing_to_the_one_before(lifter):
    def video(name, people):
        return [{"video": name, "people": [{"keypoints": person}]} for person in people]

    first, second = video("a.mp4", [PERSON] * 3), video("b.mp4", [PERSON + [5, 0, 0]] * 2)
    frames = answers(lifter, first + second)
    assert [frame["frame"] for frame in frames] == [0, 1, 2, 0, 1]
    assert frames[3:] == answers(lifter, second)


def test_a_bad_line_is_answered_and_the_stream_goes_on(lifter):
    source = io.BytesIO(line([PERSON]) + b'{"people": [\n' + b"1" * (MAX_LINE_BYTES + 9) + b"\n" + line([PERSON]))
    with pytest.raises(InputError, match="2 of the lines could not be lifted; the first is line"):
        Stream(lifter, Hints(), MotionOptions()).run(source, sink := io.BytesIO())
    _, broken, long, last = map(json.loads, sink.getvalue().splitlines())
    assert (broken["line"], long["line"], last["people"][0]["valid"]) == (2, 3, True)
    assert "not valid JSON" in broken["error"]
    assert "longer than" in long["error"]


def test_a_stream_in_which_nobody_is_lifted_fails(lifter):
    with pytest.raises(InputError, match="--min-score"):
        Stream(lifter, Hints("coco17"), MotionOptions()).run(io.BytesIO(line([PERSON * [1, 1, 0.2]])), io.BytesIO())


def test_a_streams_memory_does_not_grow(lifter):
    stream, sizes = Stream(lifter, Hints(), MotionOptions(smooth=True)), []
    tracemalloc.start()
    for frame in range(300):
        stream.answer(line({"frame": frame, "people": [{"track_id": frame, "keypoints": PERSON}]}))
        if frame in (100, 299):
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 60_000  # each track that stayed would add 1,500 bytes


@sources
def test_an_exchanged_size_is_refused_as_in_a_file(source, lifter):
    with pytest.raises(InputError, match="give --image-size 1080x1920"):
        streamed(lifter, source(case("swapped_size")), image_size=WIDE)
    assert len(streamed(lifter, source(case("swapped_size")), image_size=WIDE[::-1])) == 100


@sources
def test_two_close_times_do_not_change_the_unit(source, lifter):
    assert streamed(lifter, source(case("ms_close")), image_size=WIDE)[-1]["time_s"] == pytest.approx(0.9667)


@sources
def test_a_frames_people_share_its_whole_milliseconds(source, lifter):
    assert column(streamed(lifter, source(case("two_people_ms")), image_size=WIDE), "track") == [[0, 1]] * 20


@sources
def test_names_numbers_and_our_own_ids_never_share_a_track(source, lifter):
    tracks = column(streamed(lifter, source(case("id_clash")), image_size=WIDE), "track")
    assert tracks == [[0, 1]] * 3 + [[0, 1, 2]] * 3


@sources
def test_a_hands_z_is_no_score(source, hand_lifter):
    frames = streamed(hand_lifter, source(case("hands_xyz")), smooth=False, image_size=(640, 480), side="right")
    assert column(frames, "valid") == [[True]] * 85


@sources
@pytest.mark.parametrize("key", ["frame", "time"])
def test_one_wild_label_spoils_no_later_line(key, source, lifter):
    labels = [{"frame": n, "time": n / 25} | ({key: 1e18} if n == 3 else {}) for n in range(20)]
    frames = streamed(lifter, source(b"".join(line(own | {"people": [PERSON]}) for own in labels)))
    assert (frames[-1]["frame"], frames[-1]["time_s"], column(frames, "valid")) == (19, 0.76, [[True]] * 20)


def test_closed_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    assert "standard input is closed" in error_of("lift", "-", "--out", "-")


CLIP = np.load(ROOT / "examples" / "balance.npz")
FORMS = {
    "pairs": lambda person: person[:, :2],
    "triples": lambda person: person,
    "a run": lambda person: {"keypoints": person.ravel()},
    "objects": lambda person: {"landmarks": [dict(zip("xyv", point, strict=True)) for point in person.tolist()]},
    "scores beside": lambda person: {"keypoints": person[:, :2], "keypoint_scores": person[:, 2]},
}


@settings(max_examples=40)
@given(
    form=st.sampled_from(list(FORMS)),
    scale=st.sampled_from([(1, 1, 1), (1 / 1920, 1 / 1080, 1), (1, 1, 100)]),
    counts=st.lists(st.integers(0, 2), min_size=2, max_size=14).filter(any),
    mirrored=st.booleans(),
)
def test_a_stream_gives_what_its_lines_give_as_a_file(form, scale, counts, mirrored, lifter, tmp_path_factory):
    clip = np.dstack([CLIP["keypoints_px"] / 2, CLIP["scores"]])
    people = [
        [FORMS[form]((clip[n] + [900 * k, 0, 0]) * scale) for k in range(count)] for n, count in enumerate(counts)
    ]
    path = tmp_path_factory.mktemp("stream") / "lines.jsonl"
    path.write_bytes(b"".join(line({"time_ms": 40 * n, "people": each}) for n, each in enumerate(people)))
    lifted = lift_file(path, lifter, Hints(image_size=WIDE, mirrored=mirrored)).lifted
    frames = streamed(lifter, io.BytesIO(path.read_bytes()), smooth=False, image_size=WIDE, mirrored=mirrored)
    assert [len(frame["people"]) for frame in frames] == counts
    assert [frame["time_s"] for frame in frames] == lifted.people.frames.time_s.tolist()
    answered = [person for frame in frames for person in frame["people"]]
    assert [person["track"] for person in answered] == lifted.track.tolist()
    np.testing.assert_allclose([person["positions_m"] for person in answered], lifted.positions_m, atol=1e-4)


@sources
@pytest.mark.parametrize("nobody", ["zeros", "sentinels", "weak noise"])
def test_a_stream_may_start_on_an_empty_room(nobody, source, lifter):
    noise = np.random.default_rng(0).uniform(0, (1000, 1000, 0.04), (70, 17, 3))
    empty = {"zeros": 0 * noise, "sentinels": 0 * noise + [-1, -1, 0], "weak noise": noise}[nobody]
    people = np.dstack([CLIP["keypoints_px"], CLIP["scores"]])[:20, [0, 2, 5, 7, 8, *range(11, 17), *range(23, 29)]]
    lines = b"".join(line({"frame": n, "people": [person]}) for n, person in enumerate([*empty, *people]))
    frames = streamed(lifter, source(lines), smooth=False, image_size=WIDE[::-1])
    assert [frame["frame"] for frame in frames] == list(range(90))
    assert not any(map(any, column(frames[:70], "valid")))
    expected = lifter.lift(people, "coco17", WIDE[::-1])
    np.testing.assert_allclose(np.squeeze(column(frames[70:], "positions_m")), expected, atol=1e-4)
