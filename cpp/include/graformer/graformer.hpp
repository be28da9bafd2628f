// GraFormer in C++: load a bundle made by `gfdeploy compile`, and lift 2D joints to 3D poses.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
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

// Auto takes the first, in the bundle's order, that passes its probe poses. One asked for by name is never swapped.
enum class Backend { Auto, Fused, TensorRT, LibTorch, FusedCpu };

enum class Side { Unknown, Left, Right };

// A pinhole camera with OpenCV's lens distortion. Making one that cannot exist throws.
class Camera {
 public:
  // An ideal camera whose axis meets the image's centre. A `focal_px` of 0 is unknown.
  Camera(double width, double height, double focal_px = 0);

  // From what cv::calibrateCamera gives.
  //   matrix         the camera matrix, row by row: fx, 0, cx, 0, fy, cy, 0, 0, 1
  //   distortion     k1, k2, p1, p2, and optionally k3, or k3 to k6
  //   width, height  of the image; with 0, twice the principal point
  static Camera from_opencv(const std::array<double, 9>& matrix, const std::vector<double>& distortion = {},
                            double width = 0, double height = 0);

  // From a calibration file: OpenCV's YAML or JSON, or ROS's camera_info.
  static Camera load(const std::filesystem::path& file);

  double width() const { return width_; }
  double height() const { return height_; }
  bool knows_focal_length() const { return lens_[0] > 0; }

  // fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6. An unknown focal length is that of a view of `fov_deg`.
  std::array<float, 12> lens_numbers(double fov_deg = 60) const;

 private:
  double width_, height_;
  std::array<double, 12> lens_;
};

// What lift() needs to know about the points.
struct Input {
  std::string_view layout;        // their order, such as "coco17"
  double width = 0, height = 0;   // of the image; with 0 and no camera, each person is taken to be on the camera's axis
  double focal_px = 0;            // with 0, the bundle's field of view is assumed
  const float* scores = nullptr;  // (people, points), the detector's confidence from 0 to 1
  Side side = Side::Unknown;      // hands need it

  // A point scored below this is missing. By default, one below the bundle's 0.3 is used if it is a likely guess.
  std::optional<float> min_score = std::nullopt;

  std::optional<Camera> camera = std::nullopt;  // in place of width, height and focal_px
  float max_misfit = 0.15f;                     // how far a pose may miss its joints, as a share of the person's size

  // One for each person, on the host, in place of `camera` and `side`.
  const Camera* cameras = nullptr;
  const Side* sides = nullptr;

  // Floats from one point to the next, and from one person to the next, in both the pixels and the scores; 0 is packed.
  // For rows of x, y and score, set point_stride to 3 and scores to pixels + 2.
  std::size_t point_stride = 0, person_stride = 0;
};

// What enqueue_lift() may read from the GPU's memory in place of Input's camera and side.
struct DeviceInput {
  const float* cameras = nullptr;  // (people, 9), the first nine of Camera::lens_numbers(); zeros for no camera
  const bool* left = nullptr;      // (people), true for a left hand
};

inline constexpr std::size_t kMaxJoints = 256;

// What lift() finds out about a person, beside their pose.
struct Details {
  bool valid = false;            // whether there was enough of them to lift, and the pose fits their points
  std::array<float, 3> root{};   // its place in the camera's frame; NaN with no camera, or if they are not valid
  float misfit = 0;              // how far the pose misses the seen joints, over their size; NaN with too few joints
  std::bitset<kMaxJoints> seen;  // whether each joint was observed; if not, the detector or the model guessed it
};

// The joints of a pose. Joint 0 is the root.
struct Skeleton {
  std::string name;
  std::vector<std::string> joint_names;
  std::vector<std::array<std::size_t, 2>> bones;  // a joint and its parent, each after its parent's own bone
};

// Poses are (batch, joints, 3): metres in the camera's axes (x right, y down, z away), with the root at the origin.
// A Lifter may be called from several threads, which take turns.
class Lifter {
 public:
  // `threads` share a large batch on FusedCpu. With 0, there is one for each core that the process may use.
  explicit Lifter(const std::filesystem::path& bundle, Backend backend = Backend::Auto, unsigned threads = 0);
  Lifter(Lifter&&) noexcept;
  Lifter& operator=(Lifter&&) noexcept;
  ~Lifter();

  Backend backend() const;
  const std::string& description() const;  // such as "fused fp16", or "fused-cpu fp16 (16-bit integer, AVX2)"
  const std::vector<std::string>& passed_over() const;  // each backend that Auto tried first, and why it cannot serve
  const Skeleton& skeleton() const;
  const std::vector<std::string>& joint_names() const;
  std::size_t joints() const;
  std::size_t points(const Input& input) const;  // for each person, in that layout

  // The bare network, on host memory: normalised joints (batch, joints, 2).
  void run(const float* inputs, std::size_t batch, float* poses);

  // A detector's pixels (people, points, 2), on host memory. NaN, (0, 0) and sentinels such as (-1, -1) are missing
  // points. A person who cannot be lifted comes back as NaN. `details`, if given, has room for each person.
  void lift(const float* pixels, std::size_t people, const Input& input, float* poses, Details* details = nullptr);
  std::vector<float> lift(const std::vector<float>& pixels, const Input& input);

  // Each root's place (people, 3) in the camera's frame, from poses and what lift() was given for them.
  // It needs the focal length. The model gives people an average size, so one who is 10% taller is placed 10% nearer.
  void locate(const float* poses, const float* pixels, std::size_t people, const Input& input, float* roots);
  std::vector<float> locate(const std::vector<float>& poses, const std::vector<float>& pixels, const Input& input);

  // run() and lift() on device memory, which input.scores is in too. The work is queued on your cudaStream_t or
  // CUstream, and a CUDA graph can capture it. Nothing waits, and no value on the device is checked.
  // The Lifter must outlive that work, and any graph that holds it.
  void enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream);
  void enqueue_lift(const float* device_pixels, std::size_t people, const Input& input, float* device_poses,
                    void* stream, const DeviceInput& device_input = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct SmootherOptions {
  double min_cutoff_hz = 1.5;                     // for a joint at rest; lower it for less jitter
  double beta = 6;                                // hertz added for each metre a second; raise it for less lag
  std::optional<double> height_m = std::nullopt;  // the height that every body is given
};

// Steadies each track from its past alone: it undoes left-right swaps, clips spikes, filters, and holds bone lengths.
// One thread may use it at a time.
class Smoother {
 public:
  // `skeleton` is usually Lifter::skeleton(). One with no bones is filtered as loose points.
  explicit Smoother(const Skeleton& skeleton, const SmootherOptions& options = {});
  Smoother(Smoother&&) noexcept;
  Smoother& operator=(Smoother&&) noexcept;
  ~Smoother();

  // Smooths one frame, in place.
  //   poses   (people, joints, 3); for one with NaN, its track's last pose stands in for 0.25 s
  //   tracks  each pose's id; poses that share one are left as they are
  //   time_s  the frame's time, later than the last one's
  //   roots   optionally (people, 3), from Lifter::locate()
  void update(float* poses, std::size_t people, const std::int64_t* tracks, double time_s, float* roots = nullptr);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace graformer
