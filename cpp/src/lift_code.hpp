// The bundle's generated pre-processing, post-processing and smoothing. docs/formats.md describes each entry point.
#pragma once

#include <cstring>

#include "entry_point.hpp"
#include "machine_code.hpp"

namespace graformer {

// Every argument of the entry points. Each takes some of them. Strides are in bytes.
struct LiftCall {
  std::size_t count = 0;
  void* workspace = nullptr;

  const float* pixels = nullptr;
  std::size_t pixels_itemsize = sizeof(float), pixels_person_stride = 0, pixels_point_stride = 0;
  const float* scores = nullptr;
  std::size_t scores_itemsize = 0, scores_person_stride = 0, scores_point_stride = 0;
  std::size_t table_rows = 0;
  const std::int32_t* table_points = nullptr;
  const float* table_weights = nullptr;
  const float* lens = nullptr;
  std::size_t lens_stride = 0;
  const std::uint8_t* left = nullptr;
  std::size_t left_stride = 0;
  double min_score = 0;
  float* inputs = nullptr;

  float* poses = nullptr;
  double max_misfit = 0;

  float* roots = nullptr;
  std::uint8_t* valid = nullptr;
  void* const* states = nullptr;
  double time_s = 0, min_cutoff_hz = 0, beta = 0, height_m = 0;

  void use_layout(const Layout& layout) {
    table_rows = layout.used.size();
    table_points = layout.used.data();
    table_weights = layout.weights.data();
  }
};

// Where a person is in the image, for the tracker. The radius is 0 for one with no points.
struct Extent {
  float x_px, y_px, radius_px;
};

// Why nobody could be lifted, where the points show it.
enum class Fault : std::uint8_t { None, Fractions, LargeScores };

// A section of the workspace, which has a row for each person of a call.
template <typename Row>
struct Section {
  // The rows are not aligned, so they are copied out.
  Row row(const LiftCall& call, std::size_t person) const {
    Row copy{};
    std::memcpy(&copy, static_cast<const char*>(call.workspace) + call.count * start + person * row_bytes, row_bytes);
    return copy;
  }

  std::size_t start = 0;  // in bytes for each person of the call
  std::size_t row_bytes = 0;
};

// It keeps no state, so any number of threads may call it.
class LiftCode {
 public:
  // Throws Unavailable if the bundle has no code that can run here, and Error if that code fails its probes.
  explicit LiftCode(const Bundle& bundle);

  // Each needs at least one person.
  void prepare(const LiftCall& call) const { prepare_(call); }
  void finish(const LiftCall& call) const { finish_(call); }
  void locate(const LiftCall& call) const { locate_(call); }
  void smooth(const LiftCall& call) const { smooth_(call); }

  const Skeleton skeleton;  // the one that it was generated for
  const bool takes_height;
  std::size_t workspace_bytes = 0;  // for each person
  std::size_t track_bytes = 0;      // of the smoother's state, which is zero for a new track

  Section<Extent> extent;
  Section<Fault> fault;
  Section<std::array<float, 3>> roots;
  Section<float> misfit;
  Section<std::array<std::uint8_t, kMaxJoints>> seen;
  Section<std::uint8_t> valid, overflowed;

 private:
  struct Function {
    void operator()(const LiftCall& call) const { entry(signature.values(&call).data()); }

    Signature signature;
    void (*entry)(const void* record);
  };

  LiftCode(const Bundle& bundle, const Artifact& artifact);
  Function bind(const Bundle& bundle, const char* name, std::initializer_list<Member> members) const;

  LoadedCode code_;
  Function prepare_, finish_, locate_, smooth_;
};

// Throws unless every output of the code is what the bundle's probes expect.
void check_lift_probes(const Bundle& bundle, const LiftCode& code);

}  // namespace graformer
