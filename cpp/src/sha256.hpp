// SHA-256 (FIPS 180-4), so that the library needs nothing on the device but the C++ runtime.
#pragma once

#include <string>
#include <string_view>

namespace graformer {

std::string sha256_hex(std::string_view bytes);

}  // namespace graformer
