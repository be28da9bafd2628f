"""`Lifter` as a model for Triton Inference Server's Python backend. It takes and gives what the lift graph does."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as server  # exists only inside the server

from graformer_deploy.errors import GraformerError
from graformer_deploy.export.repository import BUNDLE_FOLDER, CAMERA_NUMBERS
from graformer_deploy.lifter import Lifter
from graformer_deploy.pose.camera import Camera


class TritonPythonModel:
    """The server looks for this name."""

    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        parameters = {key: value["string_value"] for key, value in config["parameters"].items()}
        bundle = Path(arguments["model_repository"], arguments["model_version"], BUNDLE_FOLDER)
        self._lifter = Lifter.load(bundle, parameters["backend"])
        self._layout = parameters["layout"]
        self._input_names = [tensor["name"] for tensor in config["input"]]
        server.Logger.log_info(f"{config['name']} lifts {self._layout} with {self._lifter.description}")

    def execute(self, requests: list[Any]) -> list[Any]:
        """All the requests are lifted as one batch. If that fails, each is tried alone, so one cannot spoil another."""
        try:
            return self._answer(requests)
        except GraformerError as error:
            if len(requests) == 1:
                return [server.InferenceResponse(error=server.TritonError(str(error), server.TritonError.INVALID_ARG))]
            return [self.execute([request])[0] for request in requests]

    def _answer(self, requests: list[Any]) -> list[Any]:
        """Tensors cross by DLPack. Under NumPy 2, a server built for NumPy 1 garbles them any other way."""
        parts = {
            name: [np.from_dlpack(server.get_input_tensor_by_name(request, name)) for request in requests]
            for name in self._input_names
        }
        poses = self._lift(**{name: np.concatenate(arrays) for name, arrays in parts.items()})
        valid = ~np.isnan(poses[:, :1, 0])
        responses, first = [], 0
        for points in parts["points"]:
            rows = slice(first, first + len(points))
            tensors = [server.Tensor.from_dlpack("poses", poses[rows]), server.Tensor.from_dlpack("valid", valid[rows])]
            responses.append(server.InferenceResponse(tensors))
            first = rows.stop
        return responses

    def _lift(self, points: np.ndarray, camera: np.ndarray, left: np.ndarray | None = None) -> np.ndarray:
        """People whose camera is all zeros have none."""
        side = None if left is None else np.where(left.ravel(), "left", "right")
        has_camera = camera.any(axis=1)
        if has_camera.all() or not has_camera.any():
            lens = _camera(camera) if has_camera[0] else None
            return self._lifter.lift(points[..., :2], self._layout, scores=points[..., 2], side=side, camera=lens)
        poses = np.empty((len(points), len(self._lifter.joint_names), 3), np.float32)
        for rows in (has_camera, ~has_camera):
            poses[rows] = self._lift(points[rows], camera[rows], None if left is None else left[rows])
        return poses


def _camera(vectors: np.ndarray) -> Camera:
    shared = (vectors == vectors[0]).all()
    return _shared_camera(vectors[0].tobytes()) if shared else _camera_of(vectors)


@lru_cache(maxsize=256)  # a client sends the same camera with every frame, and checking one takes longer than a lift
def _shared_camera(vector: bytes) -> Camera:
    return _camera_of(np.frombuffer(vector, np.float32, CAMERA_NUMBERS))


def _camera_of(vectors: np.ndarray) -> Camera:
    """The reverse of `Camera.vector`."""
    focal_px, centre_px, distortion = vectors[..., :2], vectors[..., 2:4], vectors[..., 4:]
    return Camera(2 * centre_px, focal_px, centre_px, distortion if distortion.any() else None)
