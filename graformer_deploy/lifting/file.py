"""Lifting all the people in a file."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graformer_deploy.errors import naming
from graformer_deploy.formats.convert import cut
from graformer_deploy.formats.hints import Hints
from graformer_deploy.formats.lifted import Lifted
from graformer_deploy.formats.picture import MIRROR, in_pixels
from graformer_deploy.formats.point_order import named_places
from graformer_deploy.formats.pose_files import Reading, read_points, telling_unread, unread_note
from graformer_deploy.formats.readers.times import TIME_ROLES
from graformer_deploy.formats.schema import FLAG, GUESS, Schema
from graformer_deploy.lifter import Lifter
from graformer_deploy.lifting.checks import advice_on_scores, check_lifted
from graformer_deploy.motion.options import MotionOptions
from graformer_deploy.motion.tracks import link_people
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.geometry import MAX_MISFIT


class LiftedFile(NamedTuple):
    lifted: Lifted
    schema: Schema
    unread: list[str]
    notes: list[str]
    too_few_joints: int
    unfit: int


def lift_file(
    path: Path, lifter: Lifter, hints: Hints, options: MotionOptions | None = None, max_misfit: float = MAX_MISFIT
) -> LiftedFile:
    """Read, track, lift and refine. Raises InputError, with the likely cause, where most of the poses would be wrong.

    Args:
        path: A detector's file or folder.
        lifter: The model.
        hints: What the user says about the file.
        options: What to make of the poses; by default, nothing more.
        max_misfit: As in `Lifter.lift`.
    """
    reading = read_points(path, lifter.frontend.skeleton, hints, lifter.lift_people)
    people, schema, unread, remarks = reading.people, reading.schema, reading.unread, list(notes(reading))
    del reading  # and with it the file's own numbers
    _, frame_index = people.timeline
    if (np.diff(frame_index) < 0).any():
        people = people[np.argsort(frame_index, kind="stable")]
    assert people.keypoints_px is not None
    track = link_people(people, present_points(people.keypoints_px, people.scores, hints.min_score))
    with naming(path), telling_unread(unread):
        lifts = lifter.lift_people(people, hints.min_score, max_misfit)
        check_lifted(people, lifts, lifter, schema)
    roots = None if people.camera is None else lifts.roots
    lifted = Lifted(people, track, schema.skeleton, lifts.poses, roots, lifts.seen).refined(options or MotionOptions())
    if schema.mirrored and lifted.up is None:
        lifted = _mirror_image(lifted)
    too_few = np.isnan(lifts.misfit)
    if too_few.mean() > 0.25 and (advice := advice_on_scores(people, lifter, schema, 0.9)):
        remarks.append(f"Many people have too few joints: {advice}.")
    lost = ~lifted.valid  # smoothing bridges short gaps
    return LiftedFile(lifted, schema, unread, remarks, int((lost & too_few).sum()), int((lost & ~too_few).sum()))


def _mirror_image(lifted: Lifted) -> Lifted:
    """The real people were lifted. In the camera's axes, their poses are to lie over the points that the file has."""
    people, roots = lifted.people, None if lifted.root_m is None else lifted.root_m * MIRROR
    assert people.keypoints_px is not None
    people = replace(people, keypoints_px=in_pixels(people.keypoints_px, people.camera, Schema(mirrored=True)))
    return replace(lifted, people=people, positions_m=lifted.positions_m * MIRROR, root_m=roots)


def notes(reading: Reading) -> Iterator[str]:
    """What the user should know about how a file was understood, besides its schema."""
    people, schema, rows = reading
    frames, frame_index = people.timeline
    if frames.time_s is None and frames.fps is None:
        if set(TIME_ROLES) & set(rows.labels):
            yield "Its times are not used: they must be in a known unit, and rise from frame to frame."
        if "fps" in rows.labels:
            yield "Its frame rate is not used, because it varies; give one with --fps."
    if schema.sources.get("side_labels") == GUESS and schema.side_labels == "swapped":
        yield "Its hands appear as the opposite of their labels; `side` is as they appear."
    if schema.sources.get("mirrored") == GUESS:
        yield "Its z shows that x was mirrored after detection, and the poses allow for that; or add --no-mirrored."
    is_supplied = schema.layout == "hand21" and "side" not in rows.labels and schema.side in ("left", "right")
    if is_supplied and len(np.unique(frame_index)) < len(people):
        yield "Some frames have several hands, all taken for the same side; --side left,right gives each its own."
    count = cut(rows, schema).values.shape[1]
    names = set(named_places(rows.point_names, count, str(schema.layout), schema.skeleton))
    if "left_heel" in names and schema.skeleton.extends_body and "left_heel" not in schema.skeleton.joint_names:
        yield "The file has heels and toes, which this model leaves out; --model body-feet lifts them."
    if "left_heel" in schema.skeleton.joint_names and "left_heel" not in names:
        yield "The file has no heels, so the feet and the ankles' angles are only the model's guess."
    if reading.unread:
        yield unread_note(reading.unread)
    if people.camera is None:
        yield "With no --image-size, each pose is as seen from a camera that points straight at that person."
    elif schema.size_check and schema.sources.get("image_size") == FLAG and schema.coordinates == "pixels":
        size, reach = people.camera.image_size, np.fmax.reduce(people.keypoints_px[:1000], axis=1)  # type: ignore[index]
        if (reach > size).any(axis=1).mean() > 0.25 and not (reach > size[::-1]).any():
            yield "Many points are beyond the image, and none would be if its width and height were exchanged."
