// Reading a file whole.
#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "messages.hpp"

namespace graformer {

inline std::string read_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) fail("cannot read ", path.string(), ": ", error.message());
  std::string bytes(static_cast<std::size_t>(size), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(size))) fail("cannot read ", path.string());
  return bytes;
}

}  // namespace graformer
