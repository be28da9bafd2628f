// Choosing a backend, and checking it on the probe poses before it is used.
#pragma once

#include "runner.hpp"

namespace graformer {

struct OpenBackend {
  Backend backend;
  std::unique_ptr<Runner> runner;
  std::string description;
  std::vector<std::string> passed_over;
};

// A backend that has passed the bundle's probe poses on this machine.
OpenBackend open_backend(const Bundle& bundle, Backend wanted, unsigned threads);

// From its name in Python, such as "fused-cpu" or "auto".
Backend backend_named(std::string_view name);

}  // namespace graformer
