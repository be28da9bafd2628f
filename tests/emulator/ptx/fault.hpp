#pragma once

#include <stdexcept>

namespace ptx {

// A kernel broke one of the GPU's rules, or uses something that the interpreter does not know.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

}  // namespace ptx
