// Reading a file whole.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "messages.hpp"

namespace graformer {

// In UTF-8, which on Windows string() is not.
inline std::string utf8_of(const std::filesystem::path& path) {
  const auto bytes = path.u8string();  // C++20 changes their type
  return {bytes.begin(), bytes.end()};
}

inline std::filesystem::path path_from_utf8(std::string_view name) {
#if defined(__cpp_lib_char8_t)
  return std::u8string(name.begin(), name.end());
#else
  return std::filesystem::u8path(name.begin(), name.end());
#endif
}

inline std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read ", utf8_of(path), ": ", error.message());
  std::string bytes(static_cast<std::size_t>(size), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) fail("cannot read ", utf8_of(path));
  return bytes;
}

}  // namespace graformer
