import numpy as np

from examples.live_loop import lift_live, pretend_detector


def test_the_live_loop_example(lifter):
    frames = list(lift_live(pretend_detector(40)))
    assert all(list(frame) == [0, 1] for frame in frames)
    raw = np.array([lifter.lift(points, "coco17", (1920, 1080))[0] for points in pretend_detector(40)])
    assert np.diff([frame[0] for frame in frames], axis=0).std() < 0.5 * np.diff(raw, axis=0).std()
