#include "backends.hpp"

#include <algorithm>
#include <cmath>

#include "machine_code.hpp"
#include "messages.hpp"

namespace graformer {
namespace {

using Artifacts = std::vector<Artifact>;

Artifacts artifacts_of(const Bundle& bundle, const std::string& target) {
  Artifacts held;
  for (const Artifact& artifact : bundle.artifacts) {
    if (artifact.target == target) held.push_back(artifact);
  }
  if (!held.empty()) return held;
  std::string reason = bundle.format_version == 1 ? bundle.how_to_upgrade() : "compile it with --target " + target;
  if (bundle.skipped.count(target) > 0) reason = bundle.skipped.at(target);
  fail("the bundle holds nothing for ", target, ": ", reason);
}

// Each backend's artifacts, best first.

Artifacts for_fused(const Bundle& bundle) { return artifacts_of(bundle, "fused"); }

Artifacts for_fused_cpu(const Bundle& bundle) { return runnable_code(artifacts_of(bundle, "fused-cpu")); }

Artifacts for_libtorch(const Bundle& bundle) {
  for (const Artifact& artifact : artifacts_of(bundle, "torchscript")) {
    if (artifact.precision == "fp32") return {artifact};
  }
  fail("the bundle holds no FP32 TorchScript");
}

// The engine, or else the graph, of the bundle's precision. An INT8 bundle has FP16 too, to fall back on.
Artifacts for_tensorrt(const Bundle& bundle) {
  std::vector<std::string> precisions{bundle.precision};
  if (bundle.precision == "int8") precisions.push_back("fp16");
  Artifacts held;
  for (const std::string& precision : precisions) {
    if (bundle.skipped.count("tensorrt " + precision) > 0) continue;
    for (const Artifact& engine : bundle.artifacts) {
      if (engine.target == "tensorrt" && engine.precision == precision) held.push_back(engine);
    }
    for (const Artifact& graph : bundle.artifacts) {
      if (graph.file == "model." + precision + ".onnx") held.push_back(graph);
    }
  }
  if (!held.empty()) return held;
  std::string reason = "make one with `gfdeploy compile`";
  if (bundle.skipped.count("tensorrt") > 0) reason = bundle.skipped.at("tensorrt");
  fail("the bundle holds no engine and no ", bundle.precision, " graph for tensorrt: ", reason);
}

struct BackendRow {
  Backend backend;
  const char* name;  // as in the manifest's backend_order
  Artifacts (*artifacts)(const Bundle&);
  Opener* open;  // null if it was not built
  const char* how_to_build;
};

// CMake defines each macro as the backend's function, or as nullptr.
constexpr BackendRow kBackends[] = {
    {Backend::Fused, "fused", for_fused, GRAFORMER_OPEN_FUSED, "-DGRAFORMER_FUSED=ON, which needs cuda.h"},
    {Backend::TensorRT, "tensorrt", for_tensorrt, GRAFORMER_OPEN_TENSORRT, "-DGRAFORMER_TENSORRT=ON"},
    {Backend::FusedCpu, "fused-cpu", for_fused_cpu, open_fused_cpu, ""},
    {Backend::LibTorch, "libtorch", for_libtorch, GRAFORMER_OPEN_LIBTORCH, "-DGRAFORMER_LIBTORCH=ON"},
};

// What an older format holds that gives wrong poses.
void refuse_withdrawn(const Bundle& bundle, Backend backend, const Artifact& artifact) {
  const bool is_int8 = artifact.precision == "int8";
  if (bundle.format_version == 1 && backend == Backend::Fused) {
    fail("the GPU kernel of a format 1 bundle gives wrong poses; ", bundle.how_to_upgrade());
  }
  if (bundle.format_version == 1 && is_int8) {
    fail("the INT8 of a format 1 bundle drifts far past its budget on partly hidden people; ", bundle.how_to_upgrade());
  }
  if (bundle.format_version == 2 && is_int8 && backend == Backend::TensorRT) {
    fail("the INT8 of a format 2 bundle overflows in TensorRT; ", bundle.how_to_upgrade());
  }
}

double probe_drift_mm(const Bundle& bundle, Runner& runner) {
  const std::vector<float> expected = bundle.float_rows("probe_outputs.npy", bundle.probes, 3 * bundle.joints());
  const std::vector<float> inputs = bundle.float_rows("probe_inputs.npy", bundle.probes, 2 * bundle.joints());
  std::vector<float> poses(expected.size());
  runner.run(inputs.data(), bundle.probes, poses.data());
  double total_m = 0;
  for (std::size_t n = 0; n < poses.size(); n += 3) {
    const double x = poses[n] - expected[n];
    const double y = poses[n + 1] - expected[n + 1];
    const double z = poses[n + 2] - expected[n + 2];
    total_m += std::sqrt(x * x + y * y + z * z);
  }
  return 1000 * total_m / static_cast<double>(bundle.probes * bundle.joints());
}

OpenBackend open_checked(const Bundle& bundle, const BackendRow& row, const Artifact& artifact, unsigned threads) {
  refuse_withdrawn(bundle, row.backend, artifact);
  if (row.open == nullptr) fail("this library was built without the ", row.name, " backend (", row.how_to_build, ")");
  std::unique_ptr<Runner> runner = row.open(bundle, artifact, threads);
  std::string description = text(row.name, " ", runner->artifact.precision);
  if (!runner->arithmetic().empty()) description += " (" + runner->arithmetic() + ")";
  const double drift_mm = probe_drift_mm(bundle, *runner);
  const double limit_mm = runner->artifact.probe_limit_mm;
  if (!(drift_mm <= limit_mm)) {
    fail(description, " drifts ", drift_mm, " mm on the probe poses, over its limit of ", limit_mm, " mm");
  }
  return {row.backend, std::move(runner), description, {}};
}

Artifacts best_of_each_precision(const Artifacts& artifacts) {
  Artifacts best;
  for (const Artifact& artifact : artifacts) {
    const auto is_alike = [&](const Artifact& other) { return other.precision == artifact.precision; };
    if (std::none_of(best.begin(), best.end(), is_alike)) best.push_back(artifact);
  }
  return best;
}

// The first of the backend's precisions that opens. Why each other one does not is added to `causes`.
std::optional<OpenBackend> try_backend(const Bundle& bundle, const BackendRow& row, unsigned threads,
                                       std::vector<std::string>& causes) {
  const auto dropped = bundle.skipped.find(text(row.name, " ", bundle.precision));  // when it was compiled
  if (dropped != bundle.skipped.end()) causes.push_back(text(dropped->first, ": ", dropped->second));
  Artifacts artifacts;
  try {
    artifacts = best_of_each_precision(row.artifacts(bundle));
  } catch (const Error& error) {
    causes.push_back(text(row.name, ": ", error.what()));
  }
  for (const Artifact& artifact : artifacts) {
    try {
      return open_checked(bundle, row, artifact, threads);
    } catch (const Error& error) {
      causes.push_back(text(row.name, artifacts.size() > 1 ? " " + artifact.precision : "", ": ", error.what()));
    }
  }
  return std::nullopt;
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
  std::vector<const BackendRow*> order = auto_order(bundle);
  for (const BackendRow& row : kBackends) {
    if (row.backend == wanted) order = {&row};
  }
  std::vector<std::string> causes;
  for (const BackendRow* row : order) {
    if (std::optional<OpenBackend> opened = try_backend(bundle, *row, threads, causes)) {
      opened->passed_over = causes;
      return std::move(*opened);
    }
  }
  unavailable(wanted == Backend::Auto ? "no backend can run the bundle. " : "", joined(causes, ". "));
}

Backend backend_named(std::string_view name) {
  std::vector<std::string> names{"auto"};
  for (const BackendRow& row : kBackends) {
    if (name == row.name) return row.backend;
    names.push_back(row.name);
  }
  if (name != "auto") fail("backend is '", first_line(name), "'; expected one of: ", joined(names, ", "));
  return Backend::Auto;
}

}  // namespace graformer
