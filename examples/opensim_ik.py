"""Scale an OpenSim model to the person in a TRC file from `gfdeploy lift`, and solve its inverse kinematics.

python examples/opensim_ik.py Rajagopal2016.osim walk.trc walk.mot

It needs `pip install opensim`, and not gfdeploy. The scaled model is written beside the result, as walk.osim.
"""

import argparse
import math
from pathlib import Path

import numpy as np
import opensim

MARKERS = Path(__file__).with_name("opensim_markers.xml")

# The two markers whose distance scales some bodies. A `*` stands for the side.
SEGMENTS = {
    ("right_hip", "left_hip"): ["pelvis"],
    ("pelvis", "thorax"): ["torso"],
    ("*_hip", "*_knee"): ["femur_*", "patella_*"],
    ("*_knee", "*_ankle"): ["tibia_*", "talus_*", "calcn_*", "toes_*"],
    ("*_shoulder", "*_elbow"): ["humerus_*"],
    ("*_elbow", "*_wrist"): ["ulna_*", "radius_*", "hand_*"],
}
LEG_WEIGHT, FOOT_WEIGHT, TRUNK_WEIGHT = 10.0, 1.0, 0.3  # the model's trunk and neck do not bend as a person's do
STRAIGHT_BACK_WEIGHT = 0.02


def read_markers(trc: Path) -> dict[str, np.ndarray]:
    """Each marker's places (frames, 3)."""
    table = opensim.TimeSeriesTableVec3(str(trc))
    columns = table.flatten()  # which owns the matrix, and so must outlive it
    places = columns.getMatrix().to_numpy().reshape(table.getNumRows(), -1, 3)
    return dict(zip(table.getColumnLabels(), places.swapaxes(0, 1), strict=True))


def scale(model: opensim.Model, measured: dict[str, np.ndarray]) -> None:
    state, scales = model.initSystem(), opensim.ScaleSet()
    own = {marker.getName(): marker.getLocationInGround(state).to_numpy() for marker in model.getMarkerSet()}
    factors = {}
    for side in ("right", "left"):
        for markers, bodies in SEGMENTS.items():
            first, second = (name.replace("*", side) for name in markers)
            length_m = np.median(np.linalg.norm(measured[first] - measured[second], axis=1))
            factor = length_m / np.linalg.norm(own[first] - own[second])
            factors |= {body.replace("*", side[0]): factor for body in bodies}
    for body, factor in factors.items():
        segment = opensim.Scale()
        segment.setSegmentName(body)
        segment.setScaleFactors(opensim.Vec3(factor))
        scales.cloneAndAppend(segment)
    model.scale(state, scales, True)


def free_the_pelvis(model: opensim.Model) -> None:
    """The standard model cannot turn past 90 degrees, nor walk more than a few metres."""
    for coordinate in model.getCoordinateSet():
        if coordinate.getName().startswith("pelvis_"):
            coordinate.set_clamped(False)


def face_as_at_first(model: opensim.Model, measured: dict[str, np.ndarray]) -> None:
    """The solver starts from the model's default pose, and from one that faces away it may end upside down."""
    across = measured["right_hip"] - measured["left_hip"]
    x, _, z = across[0]
    model.getCoordinateSet().get("pelvis_rotation").setDefaultValue(math.atan2(x, z))


def weight_of(marker: str) -> float:
    if marker.endswith(("_hip", "_knee", "_ankle")):
        return LEG_WEIGHT
    return TRUNK_WEIGHT if marker in ("pelvis", "spine", "thorax", "head") else FOOT_WEIGHT


def solve(model: opensim.Model, trc: Path, markers: list[str], out: Path) -> None:
    tool = opensim.InverseKinematicsTool()
    tool.setModel(model)
    tool.setMarkerDataFileName(str(trc))
    tool.setEndTime(opensim.Storage(str(trc)).getLastTime())
    tool.setOutputMotionFileName(str(out))
    tool.setResultsDir(str(out.parent))
    tool.set_report_errors(False)
    for name in markers:
        task = opensim.IKMarkerTask()
        task.setName(name)
        task.setWeight(weight_of(name))
        tool.getIKTaskSet().cloneAndAppend(task)
    if model.getCoordinateSet().contains("lumbar_extension"):  # two hips do not show the pelvis's tilt
        straight_back = opensim.IKCoordinateTask()
        straight_back.setName("lumbar_extension")
        straight_back.setWeight(STRAIGHT_BACK_WEIGHT)
        tool.getIKTaskSet().cloneAndAppend(straight_back)
    tool.run()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "trc", "out"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    scaled = arguments.out.with_suffix(".osim")
    if scaled == arguments.model:
        parser.error(f"the scaled model would replace {scaled}; choose another name for the result")
    opensim.Logger.removeFileSink()
    opensim.Logger.setLevelString("error")

    measured = read_markers(arguments.trc)
    model = opensim.Model(str(arguments.model))
    model.updMarkerSet().clearAndDestroy()
    model.updateMarkerSet(opensim.MarkerSet(str(MARKERS)))
    free_the_pelvis(model)
    scale(model, measured)
    face_as_at_first(model, measured)
    model.initSystem()
    model.printToXML(str(scaled))
    solve(model, arguments.trc, [name for name in measured if model.getMarkerSet().contains(name)], arguments.out)


if __name__ == "__main__":
    main()
