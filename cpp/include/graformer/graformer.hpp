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

#include "export.h"

namespace graformer {

// Every failure, with its cause in what().
class GRAFORMER_EXCEPTION Error : public std::runtime_error {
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
  GRAFORMER_API Camera(double width, double height, double focal_px = 0);

  // From what cv::calibrateCamera gives.
  //   matrix         the camera matrix, row by row: fx, 0, cx, 0, fy, cy, 0, 0, 1
  //   distortion     k1, k2, p1, p2, and optionally k3, or k3 to k6
  //   width, height  of the image; with 0, twice the principal point
  GRAFORMER_API static Camera from_opencv(const std::array<double, 9>& matrix,
                                          const std::vector<double>& distortion = {}, double width = 0,
                                          double height = 0);

  // From a calibration file in JSON or YAML: OpenCV's, ROS's, Kalibr's, RealSense's or Open3D's.
  // `name` picks one of several cameras.
  GRAFORMER_API static Camera load(const std::filesystem::path& file, std::string_view name = {});

  double width() const { return width_; }
  double height() const { return height_; }
  bool knows_focal_length() const { return lens_[0] > 0; }

  // fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6. An unknown focal length is that of a view of `fov_deg`.
  GRAFORMER_API std::array<float, 12> lens_numbers(double fov_deg = 60) const;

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
  float max_misfit = 0.15f;                     // the largest reprojection error, over the person's size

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
  float misfit = 0;              // the seen joints' reprojection error, over their size; NaN with too few joints
  std::bitset<kMaxJoints> seen;  // whether each joint was observed; if not, the detector or the model guessed it
};

class LiftCode;

// The joints of a pose. Joint 0 is the root.
struct Skeleton {
  std::string name;
  std::vector<std::string> joint_names;
  std::vector<std::array<std::size_t, 2>> bones;   // a joint and its parent, each after its parent's own bone
  std::shared_ptr<const LiftCode> code = nullptr;  // the bundle's code for this skeleton, which a Smoother calls
};

// Poses are (batch, joints, 3): metres in the camera's axes (x right, y down, z away), with the root at the origin.
// A Lifter may be called from several threads, which take turns. No call's output may overlap its input.
class Lifter {
 public:
  // `threads` share a large batch on FusedCpu. With 0, there is one for each core that the process may use.
  GRAFORMER_API explicit Lifter(const std::filesystem::path& bundle, Backend backend = Backend::Auto,
                                unsigned threads = 0);
  GRAFORMER_API Lifter(Lifter&&) noexcept;
  GRAFORMER_API Lifter& operator=(Lifter&&) noexcept;
  GRAFORMER_API ~Lifter();

  GRAFORMER_API Backend backend() const;
  // Such as "fused fp16", or "fused-cpu fp16 (16-bit integer, AVX2)".
  GRAFORMER_API const std::string& description() const;
  // Each backend or precision that was tried first, and why it cannot run.
  GRAFORMER_API const std::vector<std::string>& passed_over() const;
  GRAFORMER_API const Skeleton& skeleton() const;
  GRAFORMER_API const std::vector<std::string>& joint_names() const;
  GRAFORMER_API std::size_t joints() const;
  GRAFORMER_API std::size_t points(const Input& input) const;  // for each person, in that layout

  // The bare network, on host memory: normalised joints (batch, joints, 2).
  GRAFORMER_API void run(const float* inputs, std::size_t batch, float* poses);

  // A detector's pixels (people, points, 2), on host memory. NaN, (0, 0) and sentinels such as (-1, -1) are missing
  // points. A person who cannot be lifted comes back as NaN. `details`, if given, has room for each person.
  GRAFORMER_API void lift(const float* pixels, std::size_t people, const Input& input, float* poses,
                          Details* details = nullptr);
  GRAFORMER_API std::vector<float> lift(const std::vector<float>& pixels, const Input& input);

  // Each root's place (people, 3) in the camera's frame, from poses and what lift() was given for them.
  // It needs the focal length. The model gives people an average size, so one who is 10% taller is placed 10% nearer.
  GRAFORMER_API void locate(const float* poses, const float* pixels, std::size_t people, const Input& input,
                            float* roots);
  GRAFORMER_API std::vector<float> locate(const std::vector<float>& poses, const std::vector<float>& pixels,
                                          const Input& input);

  // run() and lift() on device memory, which input.scores is in too. The work is queued on your cudaStream_t or
  // CUstream, and a CUDA graph can capture it. Nothing waits, and no value on the device is checked.
  // The Lifter must outlive that work, and any graph that holds it.
  GRAFORMER_API void enqueue(const float* device_inputs, std::size_t batch, float* device_poses, void* stream);
  GRAFORMER_API void enqueue_lift(const float* device_pixels, std::size_t people, const Input& input,
                                  float* device_poses, void* stream, const DeviceInput& device_input = {});

 private:
  friend class Pipeline;
  struct State;
  State& state() const;
  std::shared_ptr<State> state_;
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
  // `skeleton` is a Lifter's skeleton(), or a copy of it. The Smoother may outlive that Lifter.
  GRAFORMER_API explicit Smoother(const Skeleton& skeleton, const SmootherOptions& options = {});
  GRAFORMER_API Smoother(Smoother&&) noexcept;
  GRAFORMER_API Smoother& operator=(Smoother&&) noexcept;
  GRAFORMER_API ~Smoother();

  // Smooths one frame, in place.
  //   poses   (people, joints, 3); for one with NaN, its track's last pose stands in for 0.25 s
  //   tracks  each pose's id; poses that share one are left as they are
  //   time_s  the frame's time; if it goes back, the tracks start again
  //   roots   optionally (people, 3), from Lifter::locate()
  GRAFORMER_API void update(float* poses, std::size_t people, const std::int64_t* tracks, double time_s,
                            float* roots = nullptr);

  // Forgets every track.
  GRAFORMER_API void reset();

 private:
  struct State;
  State& state() const;
  std::unique_ptr<State> state_;
};

struct PipelineOptions {
  bool smooth = true;
  std::optional<double> height_m = std::nullopt;  // the height that every body is given; it needs `smooth`

  // As in Input.
  Side side = Side::Unknown;
  std::optional<float> min_score = std::nullopt;
  float max_misfit = 0.15f;

  bool has_scores = true;                           // whether each point is x, y and score, or only x and y
  std::size_t point_stride = 0, person_stride = 0;  // in floats; 0 is packed
};

// One frame's people, in the order of the detector's rows.
struct Tracked {
  std::vector<std::int64_t> tracks;  // (people), the same from frame to frame; -1 for a row with no points
  std::vector<float> poses;          // (people, joints, 3); NaN where not valid
  std::vector<float> roots;          // (people, 3), in the camera's frame; NaN with no camera
  std::vector<std::uint8_t> valid;   // (people), whether there is a pose
  std::vector<std::uint8_t> seen;    // (people, joints), whether each joint was observed
};

// A live loop in one object: a detector's rows and a time in, tracked and smoothed poses out.
// Make one for each video. Several may share a Lifter, and outlive it. One thread may use a Pipeline at a time.
class Pipeline {
 public:
  GRAFORMER_API Pipeline(const Lifter& lifter, std::string_view layout,
                         const std::optional<Camera>& camera = std::nullopt, const PipelineOptions& options = {});
  GRAFORMER_API Pipeline(Pipeline&&) noexcept;
  GRAFORMER_API Pipeline& operator=(Pipeline&&) noexcept;
  GRAFORMER_API ~Pipeline();

  // Takes one frame, which may hold nobody. The result stays until the next call. An error changes no track.
  //   points  (people, points, 3): x and y in pixels, and a score from 0 to 1
  //   time_s  the frame's time; if it goes back, smoothing starts again
  //   ids     optionally (people), your own tracker's; one that is negative or repeated is tracked here
  //   sides   optionally (people), for hands, in place of the options' side
  GRAFORMER_API const Tracked& update(const float* points, std::size_t people, double time_s,
                                      const std::int64_t* ids = nullptr, const Side* sides = nullptr);
  GRAFORMER_API const Tracked& update(const std::vector<float>& points, double time_s,
                                      const std::vector<std::int64_t>& ids = {});

  // Forgets every track, and numbers them from 0 again.
  GRAFORMER_API void reset();

 private:
  struct State;
  State& state() const;
  std::unique_ptr<State> state_;
};

}  // namespace graformer
