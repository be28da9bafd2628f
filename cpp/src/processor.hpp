// The processor that this runs on, as in system/processor.py.
#pragma once

#include <vector>

#if defined(__x86_64__) || defined(_M_X64)
#define GRAFORMER_X86
#endif

namespace graformer {

struct Instructions {
  const char* key;   // as in the manifest
  const char* name;  // for the user
};

// The generated code's instruction sets that this process can run, fastest first. Throws, with the reason, if none.
std::vector<Instructions> runnable_instructions();

bool has_sha_instructions();

}  // namespace graformer
