#include "entry_point.hpp"

#include <algorithm>
#include <cstring>

#include "messages.hpp"

namespace graformer {

Signature::Signature(const Bundle& bundle, const char* entry_point, const char* passed,
                     std::initializer_list<Member> members) {
  if (!bundle.describes_its_code()) {
    for (const Member& member : members) offsets_.push_back(member.offset);
    return;
  }
  const EntryPoint& described = bundle.entry_point(entry_point);
  std::vector<Member> unused(members);
  for (const EntryPoint::Argument& argument : described.arguments) {
    const auto member = std::find_if(unused.begin(), unused.end(), [&](const Member& ours) {
      return argument.name == ours.name && argument.type == ours.type;
    });
    if (member == unused.end()) bundle.too_new(text(entry_point, " takes ", argument.name, " as ", argument.type));
    offsets_.push_back(member->offset);
    unused.erase(member);
  }
  if (!unused.empty()) bundle.too_new(text(entry_point, " takes no ", unused[0].name));
  if (described.passed != passed) bundle.too_new(text(entry_point, " is called as '", described.passed, "'"));
}

std::array<std::uint64_t, Signature::kMaxArguments> Signature::values(const void* arguments) const {
  std::array<std::uint64_t, kMaxArguments> words{};
  for (std::size_t n = 0; n < offsets_.size(); ++n) {
    std::memcpy(&words[n], static_cast<const char*>(arguments) + offsets_[n], sizeof words[n]);
  }
  return words;
}

std::array<void*, Signature::kMaxArguments> Signature::addresses(void* arguments) const {
  std::array<void*, kMaxArguments> places{};
  for (std::size_t n = 0; n < offsets_.size(); ++n) places[n] = static_cast<char*>(arguments) + offsets_[n];
  return places;
}

}  // namespace graformer
