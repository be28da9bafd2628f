// GraFormer in C++: load a bundle made by `gfdeploy compile`, and lift 2D joints to 3D poses.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace graformer {

// Every failure, with its cause in what().
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Auto takes the first that passes the bundle's probe poses. One asked for by name is never swapped.
enum class Backend { Auto, Fused, TensorRT, LibTorch };

enum class Side { Unknown, Left, Right };

// What lift() needs to know about the points.
struct Input {
  std::string_view layout;         // their order, such as "coco17"
  double width = 0, height = 0;    // of the image; with 0, each person is taken to be on the camera's axis
  double focal_px = 0;             // with 0, the bundle's field of view is assumed
  const float* scores = nullptr;   // (people, points); a low one marks a missing point, as NaN and (0, 0) do
  Side side = Side::Unknown;       // hands need it
  std::optional<float> min_score = std::nullopt;  // the bundle's, if not given
};

// Poses are (batch, joints, 3): metres in the camera's axes (x right, y down, z away), with the root at the origin.
// A Lifter may be called from several threads, which take turns.
class Lifter {
 public:
  explicit Lifter(const std::filesystem::path& bundle, Backend backend = Backend::Auto);
  Lifter(Lifter&&) noexcept;
  Lifter& operator=(Lifter&&) noexcept;
  ~Lifter();

  Backend backend() const;
  const std::string& description() const;  // such as "fused fp16"
  const std::vector<std::string>& joint_names() const;
  std::size_t joints() const;
  std::size_t points(const Input& input) const;  // for each person, in that layout

  // The bare network, on host memory: normalised joints (batch, joints, 2).
  void run(const float* inputs, std::size_t batch, float* poses);

  // A detector's pixels (people, points, 2), on host memory. A person with too few joints comes back as NaN.
  void lift(const float* pixels, std::size_t people, const Input& input, float* poses);
  std::vector<float> lift(const std::vector<float>& pixels, const Input& input);

  // The bare network, on device memory. It is queued on your cudaStream_t or CUstream; nothing waits or is checked.
  void enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace graformer
