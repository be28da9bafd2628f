#include "warp.hpp"

namespace ptx {

WideBits Warp::read_wide(Register source) const {
  WideBits values;
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = rows[source.row][lane];
  if (source.bytes == 8) {
    for (int lane = 0; lane < kLanes; ++lane) values[lane] |= std::uint64_t{rows[source.row + 1][lane]} << 32;
  }
  return values;
}

void Warp::write_wide(Register target, const WideBits& values) {
  const std::uint32_t kept = target.bytes >= 4 ? ~0u : (1u << 8 * target.bytes) - 1;
  Bits half;
  for (int lane = 0; lane < kLanes; ++lane) half[lane] = static_cast<std::uint32_t>(values[lane]) & kept;
  write(target, half);
  if (target.bytes == 8) {
    for (int lane = 0; lane < kLanes; ++lane) half[lane] = static_cast<std::uint32_t>(values[lane] >> 32);
    write({target.row + 1}, half);
  }
}

}  // namespace ptx
