"""`Lifter` as a model for Triton Inference Server's Python backend. It takes and gives what the lift graph does."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as server  # exists only inside the server

from graformer_deploy.errors import GraformerError
from graformer_deploy.export.repository import BUNDLE_FOLDER
from graformer_deploy.lifter import Lifter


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
        batch = {name: np.concatenate(arrays) for name, arrays in parts.items()}
        left = batch["left"][:, 0] if "left" in batch else None
        lifts = self._lifter.lift_graph_inputs(batch["points"], batch["camera"], left, self._layout)
        poses, valid = lifts.poses, lifts.valid[:, None]
        responses, first = [], 0
        for points in parts["points"]:
            rows = slice(first, first + len(points))
            tensors = [server.Tensor.from_dlpack("poses", poses[rows]), server.Tensor.from_dlpack("valid", valid[rows])]
            responses.append(server.InferenceResponse(tensors))
            first = rows.stop
        return responses
