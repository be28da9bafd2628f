"""Run by a Python that has `bpy`: import a BVH file as the manual says, and save what Blender makes of it.

python import_in_blender.py IN.bvh OUT.npz
"""

import sys

import bpy
import numpy as np

bpy.ops.import_anim.bvh(filepath=sys.argv[1], global_scale=0.01, update_scene_fps=True, update_scene_duration=True)
scene, armature = bpy.context.scene, bpy.context.object
heads, turns = [], []
first, last = map(int, armature.animation_data.action.frame_range)
for frame in range(first, last + 1):
    scene.frame_set(frame)
    posed = [armature.matrix_world @ bone.matrix for bone in armature.pose.bones]
    resting = [armature.matrix_world @ bone.bone.matrix_local for bone in armature.pose.bones]
    heads.append([matrix.translation for matrix in posed])
    turns.append([now.to_3x3() @ rest.to_3x3().inverted() for now, rest in zip(posed, resting, strict=True)])
np.savez(
    sys.argv[2],
    names=[bone.name for bone in armature.pose.bones],
    lengths_m=[bone.length for bone in armature.pose.bones],
    heads_m=heads,
    turns=turns,  # from rest, in the world
    fps=scene.render.fps / scene.render.fps_base,
)
