// Lifts a detector's output where it lies on the GPU, from a CUDA graph on our own stream.   stream_example BUNDLE
#include <cuda.h>

#include "person.hpp"

namespace {

void check(CUresult status) {
  if (status != CUDA_SUCCESS) throw graformer::Error("CUDA error " + std::to_string(status));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw graformer::Error("usage: stream_example BUNDLE");
  graformer::Lifter lifter(argv[1], graformer::Backend::Fused);

  // The Lifter uses the first GPU's primary context, as the CUDA runtime does.
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  check(cuDeviceGet(&device, 0));
  check(cuDevicePrimaryCtxRetain(&context, device));
  check(cuCtxPushCurrent(context));
  check(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));

  // A detector would leave these rows of x, y and score on the GPU.
  std::vector<float> rows;
  for (std::size_t n = 0; n < kPerson.size(); n += 2) rows.insert(rows.end(), {kPerson[n], kPerson[n + 1], 0.9f});
  std::vector<float> pose(lifter.joints() * 3);
  CUdeviceptr device_rows = 0;
  CUdeviceptr device_pose = 0;
  check(cuMemAlloc(&device_rows, rows.size() * sizeof(float)));
  check(cuMemAlloc(&device_pose, pose.size() * sizeof(float)));

  const auto* points = reinterpret_cast<const float*>(device_rows);
  graformer::Input input{"coco17", 1920, 1080};
  input.scores = points + 2;
  input.point_stride = 3;

  // Capturing is optional: the same call on a plain stream queues the work at once.
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  check(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  lifter.enqueue_lift(points, 1, input, reinterpret_cast<float*>(device_pose), stream);
  check(cuStreamEndCapture(stream, &graph));
  check(cuGraphInstantiate(&executable, graph, 0));

  // For each frame:
  check(cuMemcpyHtoDAsync(device_rows, rows.data(), rows.size() * sizeof(float), stream));
  check(cuGraphLaunch(executable, stream));
  check(cuMemcpyDtoHAsync(pose.data(), device_pose, pose.size() * sizeof(float), stream));
  check(cuStreamSynchronize(stream));
  print_pose(lifter, pose);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
