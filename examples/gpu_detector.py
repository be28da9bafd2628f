"""From an image to a 3D pose behind a torch detector, all on the GPU and all in one CUDA graph.

python examples/gpu_detector.py DETECTOR.pt IMAGE

DETECTOR.pt is any TorchScript model from images (B, 3, H, W) in 0..1 to COCO's 17 heatmaps, one person to an image.
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from graformer_deploy import Camera, Lifter


def peaks(heatmaps: Tensor, image_width: int) -> Tensor:
    """Each heatmap's highest cell, as (B, 17, 3): x and y in pixels, and the score."""
    columns = heatmaps.shape[-1]
    scores, cells = heatmaps.float().flatten(2).max(dim=2)
    cell_px = image_width / columns
    return torch.stack([(cells % columns + 0.5) * cell_px, (cells // columns + 0.5) * cell_px, scores], dim=2)


def lift(lifter: Lifter, points: Tensor, camera: Camera) -> Tensor:
    """The rows are read where they are, and the poses stay on the GPU."""
    return lifter.lift(points, "coco17", camera=camera)


@torch.inference_mode()
def capture(detector: Callable, lifter: Lifter, images: Tensor, camera: Camera) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """For each frame, fill `images`, replay the graph and read the poses."""

    def step() -> Tensor:
        return lift(lifter, peaks(detector(images), images.shape[-1]), camera)

    for _ in range(3):  # the detector sets itself up in its first runs
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        poses = step()
    return graph, poses


def main(detector_path: str, image_path: str) -> None:
    image = Image.open(image_path).convert("RGB")
    images = torch.zeros(1, 3, image.height, image.width, device="cuda")
    detector = torch.jit.load(detector_path, "cuda").eval()
    graph, poses = capture(detector, Lifter.load("body"), images, Camera(image.size))

    images.copy_(torch.tensor(np.asarray(image)).permute(2, 0, 1) / 255)
    graph.replay()
    print(poses[0].cpu().numpy().round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
