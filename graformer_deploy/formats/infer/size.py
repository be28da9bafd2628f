"""The unit of x and y, and whether the image size can be right."""

from dataclasses import replace

import numpy as np

from graformer_deploy.errors import InputError
from graformer_deploy.formats.convert import split
from graformer_deploy.formats.hints import FULL_SCALES
from graformer_deploy.formats.infer.trials import FACE, HIPS, SHOULDERS, Trials
from graformer_deploy.formats.picture import camera_of, own_camera
from graformer_deploy.formats.recurrence import known_median
from graformer_deploy.formats.schema import FILE, FLAG, GUESS, Schema
from graformer_deploy.pose.frontend import present_points
from graformer_deploy.pose.geometry import MIN_PIXEL

_KEEP = "--no-size-check keeps this size"
_MAX_SHARE_OUTSIDE = 0.25  # of the people; a detector sees nobody who is wholly outside its image
_MARGIN = 1.05  # of the image, that a point with a score of 1 may reach
_MIN_POSES = 8  # for a stretch to show in their fit
_STRETCHED, _OVERWHELMING = 1.3, 2.0  # how many times worse the people fit than in the other reading
_MIN_GAP = 0.018  # in reprojection error; by chance, a moment of real video fits the wrong size up to 0.015 better
_MIN_HEAD = 0.115  # its width over the trunk's length: real detectors' medians are 0.14 and more, from any side


def settle_size(trials: Trials, schema: Schema) -> Schema:
    sample, own, camera = trials.sample, own_camera(trials.sample), camera_of(trials.sample, schema)
    if own is not None and len(sizes := np.unique(np.reshape(own.image_size, (-1, 2)), axis=0)) == 1:
        schema = schema.settled(FILE, image_size=tuple(sizes[0].tolist()))
    if schema.coordinates is None:
        xy, scores, *_ = split(sample, schema)
        seen = xy[present_points(xy, scores)]
        values = seen if seen.size else xy[present_points(xy, None)]
        are_fractions = values.size > 0 and np.mean(np.abs(values) < MIN_PIXEL) > 0.9
        if are_fractions and np.mean(values < 0) > 0.2:
            raise InputError("its points lie around zero, like metres or a network's input; expected pixels or 0 to 1")
        is_pixels = not trials.is_home_made(schema) or (camera and camera.image_size.min() < 300)
        if not (are_fractions or is_pixels) and seen.size and np.mean(seen <= 105) > 0.95:
            raise InputError(
                "its points are all in the top left 100x100 pixels; if they are percentages, "
                "add --coordinates percent with --image-size WxH, and otherwise --coordinates pixels"
            )
        schema = schema.settled(GUESS, coordinates="fractions" if are_fractions else "pixels")
    if camera is None and schema.coordinates in FULL_SCALES:
        raise InputError(f"its points are {schema.coordinates} of the image's width and height; add --image-size WxH")
    return schema


def check_size(trials: Trials, schema: Schema) -> Schema:
    """Refuse an image that the people are outside, and a size or a unit in which they are clearly stretched."""
    camera, detected = camera_of(trials.sample, schema), trials.detections(schema)
    if camera is None or not schema.size_check:
        return schema
    sizes = np.reshape(camera.image_size, (-1, 2))
    present = present_points(detected.xy, detected.scores)
    own_sizes = sizes[detected.row, None] if len(sizes) > 1 else sizes
    inside = present & ((detected.xy >= 0) & (detected.xy <= own_sizes)).all(axis=2)
    outside = (10 * inside.sum(axis=1) < present.sum(axis=1))[present.any(axis=1)]
    size, reach = sizes[0], detected.xy[present].max(axis=0, initial=0)
    width, height = size[::-1] if schema.rotate in (90, 270) else size  # as the user gave them
    may_be_permille = schema.sources["coordinates"] == GUESS and schema.coordinates == "pixels" and reach.max() < 1050
    if outside.size and outside.mean() > _MAX_SHARE_OUTSIDE:
        other = ", or add --coordinates permille" if may_be_permille else ""
        raise InputError(
            f"no camera gives these points: {outside.mean():.0%} of the people are outside an image of "
            f"{width:.0f}x{height:.0f}, and points reach ({reach[0]:.0f}, {reach[1]:.0f}); give the size of the images "
            f"that the detector saw with --image-size{other}. {_KEEP}"
        )
    if (sizes != size).any() or width == height:
        return schema

    is_flag = schema.sources.get("image_size") == FLAG
    if camera.centre_px is not None:
        is_swapped = False
    elif schema.coordinates in FULL_SCALES:
        swapped = replace(schema, image_size=(height, width), sources=schema.sources | {"image_size": FLAG})
        is_swapped = _is_stretched(trials, schema, swapped, _STRETCHED if is_flag else _OVERWHELMING, _MIN_GAP)
    else:  # some detectors guess at points beyond the image, with a score that falls with the distance
        doubt = 1 - np.minimum(detected.scores, 1) if detected.scores is not None else np.inf
        given, transposed = (
            present & ((detected.xy / each).max(axis=2) > _MARGIN + doubt) for each in (size, size[::-1])
        )
        is_swapped = is_flag and given.any(axis=1).mean() > 0.25 and not transposed.any()
    if is_swapped:
        raise InputError(
            f"its points suit images of {height:.0f}x{width:.0f} far better than {width:.0f}x{height:.0f}; "
            f"give --image-size {height:.0f}x{width:.0f}, the width and then the height. {_KEEP}"
        )
    as_permille = replace(schema, coordinates="permille")
    may_be_permille &= size.max() > 1000 or (reach > size).any()  # thousandths would reach beyond a small image
    if may_be_permille and trials.is_home_made(schema) and _is_stretched(trials, schema, as_permille, _STRETCHED):
        raise InputError(
            "its points fit far better as thousandths of the image's width and height than as pixels; "
            "add --coordinates permille, or --coordinates pixels if they are"
        )
    return schema


def _is_stretched(trials: Trials, schema: Schema, other: Schema, ratio: float, min_gap: float = 0.0) -> bool:
    """Whether the people are clearly in better proportion in the other reading.

    Those who are stretched sideways fit badly. Those who are squeezed fit like people seen from the side, but for
    their heads, which are as wide from any side.
    """
    if trials.lift is None:
        return False
    given_error, other_error = trials.lifts(schema).misfit, trials.lifts(other).misfit
    ratios = (given_error / other_error)[np.isfinite(given_error / other_error)]
    if len(ratios) < _MIN_POSES:
        return False
    is_squeezed, other_is_squeezed = (_head_width(trials, reading) < _MIN_HEAD for reading in (schema, other))
    if is_squeezed != other_is_squeezed:
        fits_about_as_well = np.median(ratios) > 0.85
        return bool(is_squeezed and fits_about_as_well and ratio < _OVERWHELMING)
    nearly_all_fit_worse = np.median(ratios) > ratio and np.mean(ratios > 1) > 0.85
    return bool(nearly_all_fit_worse and known_median(given_error - other_error) > min_gap)


def _head_width(trials: Trials, schema: Schema) -> float:
    """The usual span of nose, eyes and ears, over the trunk's length. Infinite if they are never all seen."""
    face_points = trials.seen(schema, FACE)
    spans = np.abs(face_points[:, :, None] - face_points[:, None]).max(axis=(1, 2), initial=0)
    trunks = np.abs(trials.middle(schema, SHOULDERS) - trials.middle(schema, HIPS))
    return known_median(np.where(spans > 0, spans / trunks, np.inf))
