// Building and throwing errors.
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

std::string joined(const std::vector<std::string>& parts, const char* separator);

// The start of `message` that fits in so many bytes, without half a character of UTF-8.
std::string_view cut_to(std::string_view message, std::size_t bytes);

// Another library's error, or text from a file, cut to fit inside one of our messages.
std::string_view first_line(std::string_view message);

// An error may quote a damaged file, so its middle is left out if it is long, and a question mark stands for each byte
// that is no part of a printable UTF-8 character.
std::string error_line(std::string_view message);

template <typename... Parts>
[[noreturn]] void fail(Parts... parts) {
  throw Error(error_line(text(parts...)));
}

// A failure that is the machine's or a backend's, and not the input's. The C API gives it a status of its own.
class Unavailable : public Error {
 public:
  using Error::Error;
};

template <typename... Parts>
[[noreturn]] void unavailable(Parts... parts) {
  throw Unavailable(error_line(text(parts...)));
}

// What a public class holds behind its pointer.
template <typename Pointer>
auto& unless_moved(const Pointer& state, const char* class_name) {
  if (!state) fail("this ", class_name, " was moved from; use the one that it was moved to");
  return *state;
}

}  // namespace graformer
