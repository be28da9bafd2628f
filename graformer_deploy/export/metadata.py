"""What a bare graph says about itself, for someone who has the file and not the manual."""

import json

import msgspec

from graformer_deploy import __version__
from graformer_deploy.bundle.manifest import INPUT_NAME, OUTPUT_NAME
from graformer_deploy.pose.frontend import Frontend


def bare_graph_metadata(frontend: Frontend) -> dict[str, str]:
    """What the network alone takes and gives. Pixels fed to it give wrong poses and no error."""
    normalisation, joints = frontend.normalisation, frontend.skeleton.joints
    if normalisation.kind == "image":
        coordinates = "x' = 2x/w - 1 and y' = 2y/w - h/w for a w by h image"
        axes = "the camera's axes"
    else:
        coordinates = (
            "each person as a camera turned to face them would see them, with a missing joint at its parent, "
            f"centred on {normalisation.centre} and scaled to a root mean square radius of {normalisation.radius:g}"
        )
        axes = "the axes of that turned camera"
    if frontend.skeleton.is_hand:
        coordinates += "; a left hand is mirrored in x, going in and coming out"
    return {
        "description": "GraFormer's bare network. It does not take pixels: for those, use the bundle's lift.* graph.",
        INPUT_NAME: f"float32 (batch, {joints}, 2), normalised joints in the order of joint_names: {coordinates}",
        OUTPUT_NAME: f"float32 (batch, {joints}, 3), metres from joint 0 in {axes}: x right, y down, z away",
        "joint_names": json.dumps(frontend.skeleton.joint_names),
        "normalisation": msgspec.json.encode(normalisation).decode(),
        "gfdeploy": __version__,
    }
