#include "gpu_kernel.hpp"

#include <algorithm>

#include "messages.hpp"

namespace graformer {
namespace {

constexpr std::size_t kSidesALaunch = 64;
constexpr std::size_t kCameraFloats = 9;

// A layout as the kernels read it: which of the detector's points it uses, and each one's weight in each joint.
struct LayoutTable {
  std::int32_t points[kWarp];
  float weights[kWarp][kWarp];
};

CUdeviceptr upload_tables(Gpu& gpu, const Bundle& bundle) {
  std::string bytes;
  for (const Layout& layout : bundle.layouts) {
    if (std::max(layout.used.size(), bundle.joints()) > kWarp) bundle.damaged(layout.name + " is too large for a GPU");
    LayoutTable table{};
    for (std::size_t row = 0; row < layout.used.size(); ++row) {
      table.points[row] = layout.used[row];
      std::copy_n(&layout.weights[row * bundle.joints()], bundle.joints(), table.weights[row]);
    }
    bytes.append(reinterpret_cast<const char*>(&table), sizeof table);
  }
  return gpu.upload(bytes);
}

std::size_t people_in_launch(const Request& request, std::size_t first, std::size_t most) {
  const Input& input = request.input;
  const std::size_t limit = std::min(request.people - first, most);
  if (input.cameras == nullptr && input.sides == nullptr) return limit;
  const LensNumbers lens = request.lens(first);
  for (std::size_t n = 1; n < limit; ++n) {
    const bool has_its_side = request.is_left(first + n) == request.is_left(first + n % kSidesALaunch);
    if (!has_its_side || request.lens(first + n) != lens) return n;
  }
  return limit;
}

// Person `n` of a launch is a left hand if bit `n % 64` is set.
std::uint64_t left_bits(const Request& request, std::size_t first, std::size_t batch) {
  std::uint64_t bits = 0;
  for (std::size_t n = 0; n < std::min(batch, kSidesALaunch); ++n) {
    if (request.is_left(first + n)) bits |= std::uint64_t{1} << n;
  }
  return bits;
}

// The address of an element of an array that may not be given.
template <typename Element>
CUdeviceptr address_in(const Element* array, std::size_t element) {
  return array == nullptr ? 0 : device_address(array) + element * sizeof(Element);
}

#define GRAFORMER_ARGUMENT(member, type) GRAFORMER_MEMBER(KernelArguments, member, type)

// In the order of format 2, which does not list them.
Signature kernel_signature(const Bundle& bundle) {
  const auto lens = [](const char* name, std::size_t place) {
    return Member{name, "f32", offsetof(KernelArguments, lens) + place * sizeof(float)};
  };
  return Signature(bundle, "gpu_kernel", "direct",
                   {GRAFORMER_ARGUMENT(inputs, "pointer"),
                    GRAFORMER_ARGUMENT(poses, "pointer"),
                    GRAFORMER_ARGUMENT(constants, "pointer"),
                    GRAFORMER_ARGUMENT(batch, "u32"),
                    GRAFORMER_ARGUMENT(table, "pointer"),
                    GRAFORMER_ARGUMENT(scores, "pointer"),
                    GRAFORMER_ARGUMENT(inputs_person_stride, "u32"),
                    GRAFORMER_ARGUMENT(inputs_point_stride, "u32"),
                    GRAFORMER_ARGUMENT(scores_person_stride, "u32"),
                    GRAFORMER_ARGUMENT(scores_point_stride, "u32"),
                    GRAFORMER_ARGUMENT(cameras, "pointer"),
                    GRAFORMER_ARGUMENT(left_flags, "pointer"),
                    GRAFORMER_ARGUMENT(left_bits, "u64"),
                    GRAFORMER_ARGUMENT(min_score, "f32"),
                    GRAFORMER_ARGUMENT(max_misfit, "f32"),
                    lens("fx", 0),
                    lens("fy", 1),
                    lens("cx", 2),
                    lens("cy", 3),
                    lens("k1", 4),
                    lens("k2", 5),
                    lens("p1", 6),
                    lens("p2", 7),
                    lens("k3", 8),
                    lens("k4", 9),
                    lens("k5", 10),
                    lens("k6", 11)});
}

}  // namespace

GpuKernel::GpuKernel(const Gpu& gpu, const Bundle& bundle, CUmodule module, const Kernel& kernel)
    : signature_(kernel_signature(bundle)),
      multiprocessors_(gpu.multiprocessors),
      block_poses_(kernel.poses),
      block_threads_(kernel.threads) {
  if (kernel.poses == 0) bundle.damaged(kernel.file + " holds no pose");
  GRAFORMER_CUDA(cuModuleGetFunction, &function_, module, kernel.entry.c_str());
}

void GpuKernel::launch(KernelArguments arguments, CUstream stream) const {
  auto addresses = signature_.addresses(&arguments);

  // Whole waves of a block for each multiprocessor. The kernel deals the poses out, so the blocks fill evenly.
  const std::size_t wave_poses = block_poses_ * multiprocessors_;
  const std::size_t waves = (arguments.batch + wave_poses - 1) / wave_poses;
  const auto blocks = static_cast<unsigned>(std::min<std::size_t>(arguments.batch, waves * multiprocessors_));
  GRAFORMER_CUDA(cuLaunchKernel, function_, blocks, 1, 1, block_threads_, 1, 1, 0, stream, addresses.data(), nullptr);
}

LiftLaunches::LiftLaunches(Gpu& gpu, const Bundle& bundle) : bundle_(bundle), tables_(upload_tables(gpu, bundle)) {}

KernelArguments LiftLaunches::next(const Request& request, std::size_t first, std::size_t most) const {
  const auto layout_number = static_cast<std::size_t>(&request.layout - bundle_.layouts.data());
  const std::size_t batch = people_in_launch(request, first, most);
  KernelArguments arguments;
  arguments.inputs = address_in(request.pixels, request.pixel_strides.at(first, 0));
  arguments.batch = static_cast<std::uint32_t>(batch);
  arguments.table = tables_ + layout_number * sizeof(LayoutTable);
  arguments.scores = address_in(request.input.scores, request.score_strides.at(first, 0));
  arguments.inputs_person_stride = static_cast<std::uint32_t>(request.pixel_strides.per_person);
  arguments.inputs_point_stride = static_cast<std::uint32_t>(request.pixel_strides.per_point);
  arguments.scores_person_stride = static_cast<std::uint32_t>(request.score_strides.per_person);
  arguments.scores_point_stride = static_cast<std::uint32_t>(request.score_strides.per_point);
  arguments.cameras = address_in(request.device_input.cameras, first * kCameraFloats);
  if (bundle_.is_for_hands()) arguments.left_flags = address_in(request.device_input.left, first);
  arguments.left_bits = left_bits(request, first, batch);
  arguments.min_score = request.min_score();
  arguments.max_misfit = request.input.max_misfit;
  arguments.lens = request.lens(first);
  return arguments;
}

}  // namespace graformer
