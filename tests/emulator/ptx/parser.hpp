// PTX text as lists of words. Nothing here knows what an instruction means.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ptx {

using Words = std::vector<std::string>;

struct Statement {
  std::string guard;  // "%p1", "!%p1" or empty
  Words opcode;       // split at its dots
  // "%r1" is one word, "{%r1, %r2}" is two, and "[%rd1+8]" is a base and an offset.
  std::vector<Words> operands;
  std::string text;
};

struct Variable {
  std::string space;  // "param", "shared", "global" or "const"
  std::string name;
  std::size_t alignment = 1;
  std::size_t element_bytes = 1;
  std::size_t elements = 1;  // none for dynamic shared memory
  Words values;

  std::size_t bytes() const { return element_bytes * elements; }
};

struct Entry {
  std::string name;
  std::vector<Variable> parameters;
  std::vector<Variable> variables;
  std::map<std::string, std::size_t> register_bytes;  // by name, or by prefix for "%r<100>"
  unsigned required_threads = 0;
  unsigned max_threads = 1024;
  std::vector<Statement> statements;
  std::map<std::string, std::size_t> labels;
};

struct Source {
  int version = 0;  // 70 for PTX 7.0
  int target = 0;   // 80 for sm_80
  std::vector<Variable> variables;
  std::vector<Entry> entries;
};

Source parse(const std::string& text);

// The bits of an integer or floating-point literal.
std::uint64_t literal_bits(const std::string& word);

// The size of a type such as "b32" or "f16x2"; 0 for any other word.
std::size_t type_bytes(const std::string& word);

}  // namespace ptx
