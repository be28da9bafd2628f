#include "backends.hpp"

#include <algorithm>
#include <cmath>

#include "messages.hpp"

namespace graformer {
namespace {

struct BackendRow {
  Backend backend;
  const char* name;                                          // as in the manifest's backend_order
  std::unique_ptr<Runner> (*open)(const Bundle&, unsigned);  // null if it was not built
  const char* how_to_build;
};

// CMake defines each macro as the backend's function, or as nullptr.
constexpr BackendRow kBackends[] = {
    {Backend::Fused, "fused", GRAFORMER_OPEN_FUSED, "-DGRAFORMER_FUSED=ON, which needs cuda.h"},
    {Backend::TensorRT, "tensorrt", GRAFORMER_OPEN_TENSORRT, "-DGRAFORMER_TENSORRT=ON"},
    {Backend::FusedCpu, "fused-cpu", open_fused_cpu, ""},
    {Backend::LibTorch, "libtorch", GRAFORMER_OPEN_LIBTORCH, "-DGRAFORMER_LIBTORCH=ON"},
};

double probe_drift_mm(const Bundle& bundle, Runner& runner) {
  const std::vector<float> expected = bundle.probe_outputs();
  std::vector<float> poses(expected.size());
  runner.run(bundle.probe_inputs().data(), bundle.probes, poses.data());
  double total_m = 0;
  for (std::size_t n = 0; n < poses.size(); n += 3) {
    const double x = poses[n] - expected[n];
    const double y = poses[n + 1] - expected[n + 1];
    const double z = poses[n + 2] - expected[n + 2];
    total_m += std::sqrt(x * x + y * y + z * z);
  }
  return 1000 * total_m / static_cast<double>(bundle.probes * bundle.joints());
}

OpenBackend open_checked(const Bundle& bundle, const BackendRow& row, unsigned threads) {
  if (row.open == nullptr) {
    fail("this library was built without the ", row.name, " backend (", row.how_to_build, ")");
  }
  std::unique_ptr<Runner> runner = row.open(bundle, threads);
  std::string description = text(row.name, " ", runner->artifact.precision);
  if (!runner->arithmetic().empty()) description += " (" + runner->arithmetic() + ")";
  const double drift_mm = probe_drift_mm(bundle, *runner);
  const double limit_mm = runner->artifact.probe_limit_mm;
  if (!(drift_mm <= limit_mm)) {
    fail(description, " drifts ", drift_mm, " mm on the probe poses, over its limit of ", limit_mm, " mm");
  }
  return {row.backend, std::move(runner), description, {}};
}

// Those that the bundle names, in its order, and then the CPU's that it does not.
std::vector<const BackendRow*> auto_order(const Bundle& bundle) {
  std::vector<std::string> names = bundle.backend_order;
  for (const char* last_resort : {"fused-cpu", "libtorch"}) {
    if (std::count(names.begin(), names.end(), last_resort) == 0) names.push_back(last_resort);
  }
  std::vector<const BackendRow*> order;
  for (const std::string& name : names) {
    for (const BackendRow& row : kBackends) {
      if (name == row.name) order.push_back(&row);
    }
  }
  return order;
}

}  // namespace

OpenBackend open_backend(const Bundle& bundle, Backend wanted, unsigned threads) {
  for (const BackendRow& row : kBackends) {
    if (row.backend == wanted) return open_checked(bundle, row, threads);
  }
  std::vector<std::string> causes;
  for (const BackendRow* row : auto_order(bundle)) {
    try {
      OpenBackend opened = open_checked(bundle, *row, threads);
      opened.passed_over = causes;
      return opened;
    } catch (const Error& error) {
      causes.push_back(text(row->name, ": ", error.what()));
    }
  }
  fail("no backend can run the bundle. ", joined(causes, ". "));
}

}  // namespace graformer
