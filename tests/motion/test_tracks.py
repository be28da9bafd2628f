import numpy as np
import pytest
from helpers import shared
from moving_figures import figure, people_in, pixels_of

from graformer_deploy import InputError, Tracker
from graformer_deploy.motion.tracks import link_people
from graformer_deploy.pose.frames import Frames

PERSON = pixels_of(figure() + [0, 0, 0.9])  # about 390 px tall
NOBODY = PERSON * np.nan


def link(frames, timeline=None, **fields):
    people = people_in(frames, timeline, **fields)
    return link_people(people, np.isfinite(people.keypoints_px[..., 0]))


def test_tracks_survive_crossing_and_gaps():
    tracker, rng = Tracker(), np.random.default_rng(0)
    for frame in range(80):
        people = np.stack([PERSON + [8 * frame, 0], PERSON + [640 - 8 * frame, 10]])
        order = np.array([0, 1]) if frame == 0 else np.array([1]) if 60 < frame < 66 else rng.permutation(2)
        assert tracker.update(people[order] + rng.normal(0, 1, (16, 2))).tolist() == order.tolist()
    assert tracker.update(np.empty((0, 16, 2))).tolist() == []
    assert tracker.update([PERSON + 5000, NOBODY]).tolist() == [2, -1]


@pytest.mark.parametrize(("unseen", "track"), [(4, 7), (5, 8)])
def test_a_track_ends_after_its_gap(unseen, track):
    tracker = Tracker(5, 7)
    tracker.update([PERSON])
    for _ in range(unseen):
        tracker.update([NOBODY])
    assert tracker.update([PERSON]).tolist() == [track]


def test_a_detectors_own_ids_are_kept_unless_they_repeat():
    tracker, people = Tracker(), [PERSON, PERSON + 500, PERSON + 1000, PERSON + 1500]
    assert tracker.update(people, ids=[5, -1, 0, 0]).tolist() == [5, 6, 7, 8]
    assert tracker.update(people[::-1], ids=[0, 0, -1, 5]).tolist() == [8, 7, 6, 5]
    with pytest.raises(InputError, match="ids has shape"):
        tracker.update(people, ids=[1])


@pytest.mark.parametrize(("across", "deep", "pan_px"), [(10, 20, 0), (1, 200, 0), (200, 1, 0), (10, 20, 9)])
def test_two_hundred_people_are_two_hundred_tracks(across, deep, pan_px):
    rng = np.random.default_rng(0)
    crowd = PERSON + np.array([[[90 * x, 30 * y]] for x in range(across) for y in range(deep)])
    orders = [np.arange(200), *(rng.permutation(200) for _ in range(19))]
    frames = [crowd[order] + rng.normal(0, 2, crowd.shape) + [pan_px * n, 0] for n, order in enumerate(orders)]
    tracker = Tracker()
    np.testing.assert_array_equal([tracker.update(frame) for frame in frames], orders)
    np.testing.assert_array_equal(link(frames), np.concatenate(orders))


def test_an_empty_list_is_an_empty_frame():
    tracker = Tracker()
    assert [tracker.update(frame).tolist() for frame in ([PERSON], [], [PERSON])] == [[0], [], [0]]


@pytest.mark.parametrize("seed", range(3))
def test_people_who_come_go_and_cross_keep_their_tracks_through_a_long_file(seed):
    rng = np.random.default_rng(seed)
    frames, truth = [], []
    for frame in range(1500):
        places = {0: [500 * np.sin(frame / 70), 0], 1: [-500 * np.sin(frame / 50), 40], 2 + frame // 300: [2000, 0]}
        hidden = {0: frame % 97 > 85, 2 + frame // 300: frame % 300 > 250}
        here = [who for who in places if not hidden.get(who)]
        here = rng.permutation(here).tolist() if frame else here
        frames.append([PERSON + places[who] + rng.normal(0, 1, PERSON.shape) for who in here])
        truth += here
    assert link(frames).tolist() == truth


def test_no_track_is_twice_in_a_frame_however_confused_the_scene():
    rng = np.random.default_rng(0)
    tracks = link(PERSON + rng.uniform(0, 600, (2000, 3, 1, 2))).reshape(-1, 3)
    assert np.diff(np.sort(tracks)).all()


def test_a_place_in_the_array_is_no_id():
    far = PERSON + [600, 0]
    assert link([[PERSON, far], [far, PERSON], [NOBODY, far]]).tolist() == [0, 1, 1, 0, -1, 1]


def test_one_person_in_every_frame_is_one_track():
    assert link([[PERSON], [NOBODY], [PERSON + 900]]).tolist() == [0, 0, 0]
    assert link([[PERSON], [], [PERSON + 900]]).tolist() == [0, 1]


@pytest.mark.parametrize("people", [[PERSON], [PERSON, PERSON + 600]])
def test_videos_keep_their_own_tracks(people):
    timeline = Frames(np.array([0, 1, 2, 3]), np.array([0, 0, 1, 1]), ("a", "b"))
    count = len(people)
    assert link([people] * 4, timeline).tolist() == [*range(count)] * 2 + [*range(count, 2 * count)] * 2


def test_a_placeholder_in_one_video_leaves_the_id_of_another():
    timeline = Frames(np.array([0, 1, 0]), np.array([0, 0, 1]), ("a", "b"))
    far = PERSON + 600
    frames = [[PERSON, far], [far, PERSON], [PERSON, far]]
    assert link(frames, timeline, track=np.array([0, 0, 0, 0, 0, 4])).tolist() == [5, 6, 6, 5, 0, 4]


def test_the_files_own_times_end_a_track():
    timeline = Frames(np.arange(4), np.zeros(4, int), time_s=np.array([0, 0.04, 0.08, 60]))
    assert link([[PERSON, PERSON + 600]] * 4, timeline).tolist() == [0, 1, 0, 1, 0, 1, 2, 3]


def test_a_left_hand_never_continues_a_right_one():
    sides = np.array(["left", "right", "right", "left"])
    assert link([[PERSON, PERSON + 1]] * 2, side=sides).tolist() == [0, 1, 1, 0]
    assert link([[PERSON, PERSON + 1]] * 2, side=sides, track=np.full(4, 3)).tolist() == [3, 3, 3, 3]


def test_a_detectors_id_never_joins_a_person_whom_we_gave_it_to():
    tracker, far = Tracker(), PERSON + 900
    assert tracker.update([PERSON], ids=[-1]).tolist() == [0]
    assert tracker.update([PERSON, far], ids=[-1, 0]).tolist() == [1, 0]
    assert tracker.update([far, PERSON], ids=[0, np.nan]).tolist() == [0, 1]


def test_the_largest_id_leaves_room_for_ours():
    assert Tracker().update([PERSON, PERSON + 900], ids=[2**63 - 1, -1]).tolist() == [2**63 - 1, 0]


def test_a_one_person_detector_that_hops_between_two_people_gives_two_tracks():
    hops = np.load(shared("cases/hop.npy"))
    on_the_right = hops[..., 0].mean(axis=1) > hops[..., 0].mean()
    expected, tracker = (on_the_right != on_the_right[0]).astype(int).tolist(), Tracker()
    assert link(hops[:, None]).tolist() == [tracker.update([person])[0] for person in hops] == expected


def test_only_a_sudden_and_lasting_jump_is_a_hop():
    def tracks_along(x):
        return link(PERSON + np.column_stack([x, np.zeros(len(x))])[:, None, None]).tolist()

    assert tracks_along([0, 1, 2, 3, 700, 701, 702]) == [0, 0, 0, 0, 1, 1, 1]
    assert set(tracks_along([0, 1, 2, 3, 700, 5, 6, 7, 8])) == {0}  # one bad frame
    assert set(tracks_along([0, 1, 2, 3, 4, 5, 300, 600, 900])) == {0}  # a sprint, at a few frames a second
    assert set(tracks_along(np.random.default_rng(0).uniform(0, 1500, 2000))) == {0}  # unrelated poses
