"""Named orders of 2D points, and the matrix that takes each to a skeleton's joints."""

import numpy as np

from graformer_deploy.pose.skeleton import BODY20, FOOT_JOINTS, HAND21, SKELETONS, Skeleton


def _pairs(parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts.split() for side in ("left", "right")]


def _side(side: str, parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts.split()]


_ARM, _LEG, _FOOT = "shoulder elbow wrist", "hip knee ankle", "big_toe small_toe heel"
_COCO = ["nose", *_pairs(f"eye ear {_ARM} {_LEG}")]
_HALPE = [*_COCO, "head_top", "neck", "mid_hip", *_pairs(_FOOT)]
_FEET = _side("left", _FOOT) + _side("right", _FOOT)
_OPENPOSE_TOP = ["nose", "neck", *_side("right", _ARM), *_side("left", _ARM)]
_OPENPOSE_REST = [*_side("right", _LEG), *_side("left", _LEG), "right_eye", "left_eye", "right_ear", "left_ear"]
_FACE = [f"face_{n}" for n in range(68)]
_HANDS = [f"{side}_hand_{name}" for side in ("left", "right") for name in HAND21.joint_names]
_EYE = "eye_inner eye eye_outer"

LAYOUTS: dict[str, tuple[str, ...]] = {
    **{name: skeleton.joint_names for name, skeleton in SKELETONS.items()},
    "coco17": tuple(_COCO),
    "coco18": (*_OPENPOSE_TOP, *_OPENPOSE_REST),
    "halpe26": tuple(_HALPE),
    "halpe136": (*_HALPE, *_FACE, *_HANDS),
    "body25": (*_OPENPOSE_TOP, "mid_hip", *_OPENPOSE_REST, *_FEET),
    "body25b": (*_COCO, "neck", "head_top", *_FEET),
    "wholebody133": (*_COCO, *_FEET, *_FACE, *_HANDS),
    "mediapipe33": (
        *["nose", *_side("left", _EYE), *_side("right", _EYE)],
        *_pairs(f"ear mouth {_ARM} pinky index thumb {_LEG} heel foot_index"),
    ),
}

# Orders that only files are read in. They reach a model by name, as one of the layouts above.
_LSP = [*_side("right", "ankle knee hip"), *_side("left", _LEG), *_side("right", "wrist elbow shoulder")]
_RIGHT_FIRST = [*_side("right", _ARM), *_side("left", _ARM), *_side("right", _LEG), *_side("left", _LEG)]
FILE_LAYOUTS: dict[str, tuple[str, ...]] = {
    "trt_pose18": (*_COCO, "neck"),
    "mpii16": (*_LSP[:6], "pelvis", "thorax", "neck", "head_top", *_LSP[6:], *_side("left", _ARM)),
    "mpi15": ("head_top", "neck", *_RIGHT_FIRST, "chest"),
    "crowdpose14": (*_pairs(f"{_ARM} {_LEG}"), "head_top", "neck"),
    "aic14": (*_RIGHT_FIRST, "head_top", "neck"),
    "lsp14": (*_LSP, *_side("left", _ARM), "neck", "head_top"),
    "coco13": ("nose", *_pairs(f"{_ARM} {_LEG}")),
}

# A joint is the weighted mean of its points that are present, so a point this light counts only when the rest are gone.
_STAND_IN = 1e-6

# How to make a joint that a layout lacks: the first recipe whose points it has. They use only COCO's 17 points, so
# that every detector's layout gives the same joints.
_RECIPES: dict[str, list[dict[str, float]]] = {
    "pelvis": [dict.fromkeys(_pairs("hip"), 1.0)],
    "thorax": [dict.fromkeys(_pairs("shoulder"), 1.0)],
    "spine": [dict.fromkeys(_pairs("hip shoulder"), 1.0)],
    "neck_nose": [{"nose": 1.0}, {"thorax": 1.0, "head": 1.0}],
    "head": [dict.fromkeys(_pairs("eye"), 1.0) | dict.fromkeys(["nose", *_pairs("ear")], _STAND_IN)],
    # Joints of users' own skeletons.
    "neck": [dict.fromkeys(_pairs("shoulder"), 1.0)],
    "mid_hip": [dict.fromkeys(_pairs("hip"), 1.0)],
    **{
        f"{side}_{joint}": [{f"{side}_big_toe": 1.0}, {f"{side}_foot_index": 1.0}]
        for side in ("left", "right")
        for joint in ("big_toe", "toe", "foot_index")
    },
}


def recipe_for(joint: str, point_names: tuple[str, ...], prefix: str = "") -> dict[str, float] | None:
    """The weights of the named points that make this joint, or None if it cannot be made from them."""
    recipes = [{prefix + joint: 1.0}, *_RECIPES.get(joint, [])]
    return next((recipe for recipe in recipes if set(recipe) <= set(point_names)), None)


def layout_matrix(point_names: tuple[str, ...], skeleton: Skeleton, prefix: str = "") -> np.ndarray | None:
    """The (J, K) weights of each joint on the K named points, or None if a joint cannot be made from them.

    `body20` also takes points with no feet. Its heels and toes then have no weights, and are never seen.
    """
    matrix = np.zeros((skeleton.joints, len(point_names)))
    for row, joint in zip(matrix, skeleton.joint_names, strict=True):
        recipe = recipe_for(joint, point_names, prefix)
        if recipe is not None:
            row[[point_names.index(point) for point in recipe]] = list(recipe.values())
            row /= row.sum()
        elif not (skeleton == BODY20 and joint in FOOT_JOINTS):
            return None
    return matrix


def layout_matrices(skeleton: Skeleton) -> dict[str, np.ndarray]:
    """Every layout that feeds this skeleton. One that holds two hands is there twice: `NAME-left` and `NAME-right`."""
    matrices = {skeleton.name: np.eye(skeleton.joints)}
    for name, point_names in LAYOUTS.items():
        for suffix, prefix in (("", ""), ("-left", "left_hand_"), ("-right", "right_hand_")):
            if (matrix := layout_matrix(point_names, skeleton, prefix)) is not None:
                matrices[name + suffix] = matrix
    return matrices
