// A decoded kernel, and its launch.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "parser.hpp"
#include "warp.hpp"

namespace ptx {

struct Launch {
  unsigned blocks;
  unsigned threads;
  std::size_t dynamic_shared_bytes;
  std::vector<char> parameters;
};

struct Kernel {
  // `symbols` has the addresses of the module's global variables.
  Kernel(const Source& source, const Entry& entry, std::map<std::string, std::uint64_t> symbols);

  // The bytes of a launch's parameters, from a pointer to each.
  std::vector<char> pack_parameters(void* const* values) const;

  struct Parameter {
    std::size_t offset, bytes;
  };

  std::string name;
  unsigned required_threads;
  unsigned max_threads;
  std::size_t static_shared_bytes = 0;
  std::vector<Parameter> parameters;
  std::vector<Instruction> code;
  std::vector<std::string> texts;  // of the instructions, for messages
  std::vector<Bits> initial_rows;
  Register thread_index, lane_index, thread_count, block_index, block_count;
};

// Runs the blocks one after another. Throws a Fault at the first broken rule.
void run(const Kernel& kernel, const Launch& launch, GlobalMemory& memory);

}  // namespace ptx
