// The processor that this runs on, as in system/processor.py.
#pragma once

#include <vector>

namespace graformer {

struct Instructions {
  const char* key;   // as in the manifest
  const char* name;  // for the user
};

// The CPU kernel's instruction sets that this process can run, fastest first. Throws, with the reason, if none.
std::vector<Instructions> runnable_instructions();

unsigned usable_cores();

}  // namespace graformer
