// Putting an error's words together.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "graformer/graformer.hpp"

namespace graformer {

// The parts, one after another, with numbers as printf's %g writes them.
template <typename... Parts>
std::string text(Parts... parts) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << parts);
  return stream.str();
}

template <typename... Parts>
[[noreturn]] void fail(Parts... parts) {
  throw Error(text(parts...));
}

inline std::string joined(const std::vector<std::string>& words, const char* separator) {
  std::string whole;
  for (const std::string& word : words) {
    if (!whole.empty()) whole += separator;
    whole += word;
  }
  return whole;
}

}  // namespace graformer
