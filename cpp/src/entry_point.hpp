// Calling generated code as the manifest describes it: arguments are found by name, and never by their place.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "bundle.hpp"

namespace graformer {

// A member of a struct of ours, which holds the argument of the same name.
struct Member {
  const char* name;
  const char* type;  // as in the manifest
  std::size_t offset;
};

#define GRAFORMER_MEMBER(Struct, member, type) \
  Member { #member, type, offsetof(Struct, member) }

// Where in such a struct each of an entry point's arguments is, in the order that the code takes them.
class Signature {
 public:
  static constexpr std::size_t kMaxArguments = 32;

  // Throws unless the entry point takes exactly these members, `passed` as a "record" or "direct".
  // A bundle from before format 3 describes none, and takes them in the order given.
  Signature(const Bundle& bundle, const char* entry_point, const char* passed, std::initializer_list<Member> members);

  // The arguments' values, which must all be 8 bytes long.
  std::array<std::uint64_t, kMaxArguments> values(const void* arguments) const;

  // Their addresses, as the CUDA driver takes them.
  std::array<void*, kMaxArguments> addresses(void* arguments) const;

 private:
  std::vector<std::size_t> offsets_;
};

}  // namespace graformer
