"""Poses a second and latency through a real Triton Inference Server on loopback, with 1, 8 and 64 clients.

    make server
    python benchmarks/server.py [--model body] [--people 1] [--seconds 5]

Each client has its own gRPC connection, and sends its next request when it has the last one's answer. The clients
share one Python process and this machine's cores with the server, so the figures include their cost.
"""

import argparse
import asyncio
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from local_server import serving
from tritonclient.grpc import InferInput
from tritonclient.grpc.aio import InferenceServerClient

from graformer_deploy.cache import bundle_for
from graformer_deploy.export.repository import export_repository
from graformer_deploy.pose.synthetic.scenes import synthetic_poses
from graformer_deploy.system.processor import cpu_name, usable_cores

CLIENTS = (1, 8, 64)
DIFFERENT_REQUESTS = 64
WARM_UP_S = 0.5
TIMEOUT_S = 10


def make_requests(skeleton, people: int) -> list[list[InferInput]]:
    scene = synthetic_poses(skeleton, DIFFERENT_REQUESTS * people)
    scores = np.ones((*scene.keypoints_px.shape[:2], 1))
    arrays = {
        "points": ("FP32", np.concatenate([scene.keypoints_px, scores], axis=2).astype(np.float32)),
        "camera": ("FP32", scene.camera.for_people(len(scene)).vector()),
    }
    if skeleton.is_hand:
        arrays["left"] = ("BOOL", np.zeros((len(scene), 1), bool))

    def request(rows: slice) -> list[InferInput]:
        return [
            InferInput(name, array[rows].shape, kind).set_data_from_numpy(array[rows])
            for name, (kind, array) in arrays.items()
        ]

    return [request(slice(first, first + people)) for first in range(0, len(scene), people)]


async def client(address: str, requests: list[list[InferInput]], start: float, end: float) -> list[float]:
    """The milliseconds that each request took, of those answered between `start` and `end`."""
    times_ms, sent = [], 0
    async with InferenceServerClient(address, channel_args=[("grpc.use_local_subchannel_pool", 1)]) as connection:
        while (began := time.perf_counter()) < end:
            await connection.infer("graformer", requests[sent % len(requests)], client_timeout=TIMEOUT_S)
            sent += 1
            if start <= (answered := time.perf_counter()) < end:
                times_ms.append(1000 * (answered - began))
    return times_ms


async def load(address: str, requests: list[list[InferInput]], clients: int, seconds: float) -> np.ndarray:
    start = time.perf_counter() + WARM_UP_S
    each = await asyncio.gather(*(client(address, requests, start, start + seconds) for _ in range(clients)))
    return np.concatenate(each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="body", help="a built-in model, a checkpoint or a bundle")
    parser.add_argument("--people", type=int, default=1, help="in each request")
    parser.add_argument("--seconds", type=float, default=5, help="for each number of clients")
    parser.add_argument("--queue-delay-us", type=int, default=100)
    arguments = parser.parse_args()
    bundle = bundle_for(arguments.model)
    skeleton = bundle.manifest.skeleton
    requests = make_requests(skeleton, arguments.people)
    print(f"{cpu_name()}, {usable_cores()} cores. {arguments.model}, {arguments.people} in each request.\n")
    print("| Clients | Poses a second | Median, ms | p99, ms |\n|---|---|---|---|")
    with TemporaryDirectory() as repository:
        export_repository(
            bundle, Path(repository), backend="python", delay_us=arguments.queue_delay_us, layout=skeleton.name
        )
        with serving(Path(repository)) as address:
            for clients in CLIENTS:
                times_ms = asyncio.run(load(address, requests, clients, arguments.seconds))
                poses_per_s = arguments.people * len(times_ms) / arguments.seconds
                median_ms, p99_ms = np.percentile(times_ms, [50, 99])
                print(f"| {clients} | {poses_per_s:,.0f} | {median_ms:.2f} | {p99_ms:.2f} |")


if __name__ == "__main__":
    main()
