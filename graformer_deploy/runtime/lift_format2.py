"""A format 2 bundle's pre- and post-processing code. Its manifest does not say how that is called, so this does.

Stored bundles fix all that is here.
"""

import struct

import numpy as np

from graformer_deploy.errors import CheckError
from graformer_deploy.pose.frontend import OVERFLOW, Frontend, LiftBatch, Lifts, Network
from graformer_deploy.runtime.machine_code import LoadedCode, address_of

_RECORD = struct.Struct("qPqPqPPqPqPqddP")


class Format2Frontend:
    """`Frontend`, with `prepare` and `finish` in machine code."""

    def __init__(self, code: LoadedCode, frontend: Frontend) -> None:
        self._code, self._frontend, self.locate = code, frontend, frontend.locate
        self._prepare, self._finish = code.function("prepare", 1), code.function("finish", 2)

    def poses(self, batch: LiftBatch, network: Network, max_misfit: float) -> np.ndarray:
        return self.lift(batch, network, max_misfit).poses

    def lift_and_survey(self, batch: LiftBatch, network: Network, max_misfit: float) -> tuple[Lifts, np.ndarray]:
        return self.lift(batch, network, max_misfit), self._frontend.survey(batch)[0]

    def lift(self, batch: LiftBatch, network: Network, max_misfit: float) -> Lifts:
        count, table = len(batch.pixels), batch.table
        joints, rows = self._frontend.skeleton.joints, self._frontend.table_rows
        pixels = np.ascontiguousarray(batch.pixels[..., :2], np.float32)
        scores = None if batch.scores is None else np.ascontiguousarray(batch.scores, np.float32)
        points, weights = np.zeros(rows, np.int32), np.zeros((rows, joints), np.float32)
        points[: len(table.points)], weights[: len(table.points)] = table.points, table.weights

        # The workspace holds everybody's inputs, then their states, roots, misfits, seen joints, validity and overflow.
        roots = count * (32 * joints + 28)
        misfit, seen, valid = roots + 12 * count, roots + 16 * count, roots + (16 + joints) * count
        memory = bytearray(valid + 2 * count)
        inputs = np.ndarray((count, joints, 2), np.float32, memory)
        record = _RECORD.pack(
            count,
            *(address_of(pixels), 4),
            *((0, 0) if scores is None else (address_of(scores), 4)),
            *(address_of(points), address_of(weights), table.count),
            *(address_of(batch.lens), 0 if len(batch.lens) == 1 else batch.lens.strides[0]),
            *(address_of(batch.left), 0 if len(batch.left) == 1 else batch.left.strides[0]),
            *(batch.thresholds.min_score, max_misfit, address_of(inputs)),
        )
        self._prepare(record)
        poses = np.ascontiguousarray(network(inputs), np.float32)
        self._finish(record, address_of(poses))
        if memory[valid + count]:
            raise CheckError(OVERFLOW)
        return Lifts(
            poses,
            np.ndarray((count, 3), np.float32, memory, roots),
            np.ndarray(count, bool, memory, valid),
            np.ndarray((count, joints), bool, memory, seen),
            np.ndarray(count, np.float32, memory, misfit),
        )
