// Checking the bundle's pre-processing, post-processing and smoothing on its probes, before they are used.
#include <algorithm>
#include <cmath>
#include <limits>

#include "lift_code.hpp"
#include "messages.hpp"

namespace graformer {
namespace {

constexpr double kProbesMaxMisfit = 0.15;
// Room to spare for each person, so that a workspace that the manifest understates is found and harms nothing.
constexpr std::size_t kMarginBytesAJoint = 256;

class Probes {
 public:
  explicit Probes(const Bundle& bundle) : rows(bundle.lift_probes.rows), bundle_(bundle) {
    for (const LiftProbes::Column& column : bundle.lift_probes.columns) width_ += column.count;
    values_ = bundle.float_rows(bundle.lift_probes.file, rows, width_);
  }

  // A column's `count` values for each row.
  std::vector<float> values(const char* name, std::size_t count) const {
    const std::size_t start = find(name, count).start;
    std::vector<float> packed;
    for (std::size_t row = 0; row < rows; ++row) {
      const float* first = &values_[row * width_ + start];
      packed.insert(packed.end(), first, first + count);
    }
    return packed;
  }

  void expect(const char* name, const std::vector<float>& outputs) const {
    const std::size_t count = outputs.size() / rows;
    const std::vector<float> expected = values(name, count);
    const double tolerance = find(name, count).tolerance;
    for (std::size_t n = 0; n < outputs.size(); ++n) {
      const bool both_missing = std::isnan(outputs[n]) && std::isnan(expected[n]);
      if (both_missing || outputs[n] == expected[n] || std::abs(outputs[n] - expected[n]) <= tolerance) continue;
      bundle_.damaged(text("its code gives ", outputs[n], " for a probe's ", name, ", and not ", expected[n]));
    }
  }

  // Of a section whose rows are made of `Number`.
  template <typename Number, typename Row>
  void expect_section(const char* name, const Section<Row>& section, const LiftCall& call) const {
    std::vector<float> outputs;
    for (std::size_t person = 0; person < rows; ++person) {
      const Row row = section.row(call, person);
      std::vector<Number> numbers(section.row_bytes / sizeof(Number));
      std::memcpy(numbers.data(), &row, section.row_bytes);
      outputs.insert(outputs.end(), numbers.begin(), numbers.end());
    }
    expect(name, outputs);
  }

  void expect_clear_margin(const std::vector<char>& block, std::size_t bytes) const {
    if (std::string_view(block.data(), block.size()).find_first_not_of('\0', bytes) != std::string_view::npos) {
      bundle_.damaged("its code writes past the workspace that the manifest describes");
    }
  }

  const std::size_t rows;

 private:
  struct Place {
    std::size_t start;
    double tolerance;
  };

  Place find(const char* name, std::size_t count) const {
    std::size_t start = 0;
    for (const LiftProbes::Column& column : bundle_.lift_probes.columns) {
      if (column.name == name && column.count == count) return {start, column.tolerance};
      start += column.count;
    }
    bundle_.damaged(text("its probes have no ", name, " of ", count, " values"));
  }

  const Bundle& bundle_;
  std::size_t width_ = 0;
  std::vector<float> values_;
};

void probe_lifting(const Probes& probes, const LiftCode& code, const Layout& layout, std::size_t joints) {
  const std::vector<float> points = probes.values("points", 3 * layout.points);
  const std::vector<float> lenses = probes.values("lens", 12);
  std::vector<std::uint8_t> left;
  for (const float flag : probes.values("left", 1)) left.push_back(flag != 0);
  std::vector<float> poses = probes.values("outputs", 3 * joints);
  std::vector<float> inputs(probes.rows * 2 * joints);
  std::vector<char> workspace(probes.rows * (code.workspace_bytes + joints * kMarginBytesAJoint));

  LiftCall call;
  call.count = probes.rows;
  call.workspace = workspace.data();
  call.pixels = points.data();
  call.scores = points.data() + 2;
  call.scores_itemsize = sizeof(float);
  call.pixels_point_stride = call.scores_point_stride = 3 * sizeof(float);
  call.pixels_person_stride = call.scores_person_stride = 3 * sizeof(float) * layout.points;
  call.use_layout(layout);
  call.lens = lenses.data();
  call.lens_stride = 12 * sizeof(float);
  call.left = left.data();
  call.left_stride = 1;
  call.min_score = std::numeric_limits<double>::quiet_NaN();
  call.inputs = inputs.data();
  code.prepare(call);
  probes.expect("inputs", inputs);
  probes.expect_section<float>("extent", code.extent, call);
  probes.expect_section<std::uint8_t>("fault", code.fault, call);

  call.poses = poses.data();
  call.max_misfit = kProbesMaxMisfit;
  code.finish(call);
  probes.expect("poses", poses);
  probes.expect_section<float>("roots", code.roots, call);
  probes.expect_section<float>("misfit", code.misfit, call);
  probes.expect_section<std::uint8_t>("seen", code.seen, call);
  probes.expect_section<std::uint8_t>("valid", code.valid, call);
  probes.expect_section<std::uint8_t>("overflowed", code.overflowed, call);

  poses = probes.values("poses", 3 * joints);
  call.poses = poses.data();
  code.locate(call);
  probes.expect_section<float>("located", code.roots, call);
  probes.expect_clear_margin(workspace, probes.rows * code.workspace_bytes);
}

// The rows are one track's frames.
void probe_smoothing(const Probes& probes, const LiftCode& code, std::size_t joints) {
  std::vector<float> poses = probes.values("track_poses", 3 * joints);
  std::vector<float> roots = probes.values("track_roots", 3);
  const std::vector<float> times_s = probes.values("time_s", 1);
  const std::vector<float> cutoffs_hz = probes.values("min_cutoff_hz", 1);
  const std::vector<float> betas = probes.values("beta", 1);
  const std::vector<float> heights_m = probes.values("height_m", 1);
  std::vector<std::uint8_t> valid(probes.rows);
  std::vector<char> track(code.track_bytes + joints * kMarginBytesAJoint);
  void* const state = track.data();

  for (std::size_t row = 0; row < probes.rows; ++row) {
    LiftCall call;
    call.count = 1;
    call.states = &state;
    call.poses = &poses[row * 3 * joints];
    call.roots = &roots[row * 3];
    call.valid = &valid[row];
    call.time_s = times_s[row];
    call.min_cutoff_hz = cutoffs_hz[row];
    call.beta = betas[row];
    call.height_m = heights_m[row];
    code.smooth(call);
  }
  probes.expect("smoothed_poses", poses);
  probes.expect("smoothed_roots", roots);
  probes.expect("smoothed_valid", std::vector<float>(valid.begin(), valid.end()));
  probes.expect_clear_margin(track, code.track_bytes);
}

}  // namespace

void check_lift_probes(const Bundle& bundle, const LiftCode& code) {
  const Layout* layout = bundle.find_layout(bundle.lift_probes.layout);
  if (layout == nullptr) bundle.damaged("its probes are in a layout that it lacks");
  const Probes probes(bundle);
  probe_lifting(probes, code, *layout, bundle.joints());
  probe_smoothing(probes, code, bundle.joints());
}

}  // namespace graformer
