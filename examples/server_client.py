"""Lift one person on a model server: python examples/server_client.py [HOST:PORT]"""

import sys

import numpy as np
from tritonclient.grpc import InferenceServerClient, InferInput

# A detector's 17 COCO points in pixels: the face, then left and right shoulders, elbows, wrists, hips, knees, ankles.
pixels = [
    [(960, 262), (972, 250), (948, 250), (988, 258), (932, 258)],
    [(1025, 340), (895, 340), (1050, 440), (870, 440), (1060, 530), (860, 530)],
    [(1000, 535), (920, 535), (1008, 690), (912, 690), (1012, 840), (908, 840)],
]
scores = np.full(17, 0.9)
points = np.column_stack([np.concatenate(pixels), scores])[None]  # (people, 17, 3)
camera = np.array([[1400, 1400, 960, 540, 0, 0, 0, 0, 0]])  # fx, fy, cx, cy, k1, k2, p1, p2, k3; zeros if unknown

inputs = [
    InferInput(name, array.shape, "FP32").set_data_from_numpy(array.astype(np.float32))
    for name, array in [("points", points), ("camera", camera)]
]
with InferenceServerClient(sys.argv[1] if len(sys.argv) > 1 else "localhost:8001") as client:
    reply = client.infer("graformer", inputs)

poses, valid = reply.as_numpy("poses"), reply.as_numpy("valid")[:, 0]
for pose in poses[valid]:
    print(f"{len(pose)} joints, {np.ptp(pose[:, 1]):.2f} m from top to bottom")
