// Instructions in which a warp's lanes exchange values: shuffles, votes and the tensor cores.
//
// The tensor cores see a matrix as 8x8 blocks. A block is one register, in which lane L holds two neighbours:
// columns 2 * (L % 4) and the next, of row L / 4. So a register's 64 halves are its block, row by row.
#include "decoder.hpp"
#include "fault.hpp"
#include "half.hpp"

namespace ptx {
namespace {

using HalfBlock = std::array<std::array<std::uint16_t, 8>, 8>;

Bits transposed(const Bits& bits) {
  const auto block = std::bit_cast<HalfBlock>(bits);
  HalfBlock turned;
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) turned[column][row] = block[row][column];
  }
  return std::bit_cast<Bits>(turned);
}

void require_whole_warp(const Warp& warp, Register member_mask) {
  for (const std::uint32_t members : warp.read(member_mask)) {
    if (members != kAllLanes) throw Fault("the interpreter knows only member masks of the whole warp");
  }
}

Action decode_shuffle(Decoder& statement) {
  const std::string mode = statement.accept_any({"idx", "bfly", "up", "down"});
  const bool by_index = mode == "idx", butterfly = mode == "bfly", up = mode == "up";
  const Register target = statement.single(0), source = statement.single(1), distance = statement.single(2);
  const Register limits = statement.single(3), members = statement.single(4);
  return [=](Warp& warp) {
    require_whole_warp(warp, members);
    Bits values;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int step = warp.read(distance)[lane] & 31;
      const int clamp = warp.read(limits)[lane] & 31, segment = warp.read(limits)[lane] >> 8 & 31;
      const int first = lane & segment, bound = first | (clamp & ~segment);
      const int from = by_index ? first | (step & ~segment) : butterfly ? lane ^ step : up ? lane - step : lane + step;
      const bool in_range = up ? from >= bound : from <= bound;
      values[lane] = warp.read(source)[in_range ? from : lane];
    }
    warp.write(target, values);
  };
}

Action decode_vote(Decoder& statement) {
  const std::string mode = statement.accept_any({"ballot", "all", "any"});
  const Register target = statement.single(0), source = statement.single(1), members = statement.single(2);
  return [=](Warp& warp) {
    require_whole_warp(warp, members);
    LaneMask ballot = 0;
    for (int lane = 0; lane < kLanes; ++lane) ballot |= (warp.read(source)[lane] & 1) << lane;
    Bits values;
    values.fill(mode == "ballot" ? ballot : mode == "all" ? ballot == kAllLanes : ballot != 0);
    warp.write(target, values);
  };
}

// Lanes 8n to 8n + 7 give the addresses of block n's rows.
Action decode_load_matrix(Decoder& statement) {
  statement.accept("m8n8");
  statement.accept_any({"x1", "x2", "x4"});
  if (statement.accept_any({"shared", "shared::cta"}).empty()) statement.unknown();
  const bool transposes = statement.accept("trans");
  const std::vector<Register> targets = statement.list(0);
  const Address address(statement, 1);
  return [=](Warp& warp) {
    const WideBits rows = address.read(warp);
    for (std::size_t block = 0; block < targets.size(); ++block) {
      Bits values;
      for (int lane = 0; lane < kLanes; lane += 4) {
        warp.shared->read<16>(rows[8 * block + lane / 4], warp.thread(lane), &values[lane]);
      }
      warp.write(targets[block], transposes ? transposed(values) : values);
    }
  };
}

// A block as floats: [0] holds each lane's first value and [1] its second.
using FloatBlock = std::array<Lanes<float>, 2>;

FloatBlock widen(const Bits& halves) {
  FloatBlock block;
  for (int lane = 0; lane < kLanes; ++lane) {
    block[0][lane] = from_half(halves[lane]);
    block[1][lane] = from_half(halves[lane] >> 16);
  }
  return block;
}

// sum += a @ b.T, for each of two blocks of a.
void add_products(FloatBlock (&sums)[2], const FloatBlock (&a)[2], const FloatBlock& b) {
  using Row = float __attribute__((vector_size(32)));  // the even columns, then the odd ones
  Row b_columns[8];
  for (int k = 0; k < 8; ++k) {
    for (int column = 0; column < 8; ++column) b_columns[k][column % 2 * 4 + column / 2] = b[k % 2][4 * column + k / 2];
  }
  for (int block = 0; block < 2; ++block) {
    for (int row = 0; row < 8; ++row) {
      Row product = {};
      for (int k = 0; k < 8; ++k) product += a[block][k % 2][4 * row + k / 2] * b_columns[k];
      for (int column = 0; column < 8; ++column) sums[block][column / 4][4 * row + column % 4] += product[column];
    }
  }
}

// D = A @ B.T + C, with A (16, K) and B (8, K) in FP16, and C and D (16, 8) in FP32.
Action decode_product(Decoder& statement) {
  const std::string shape = statement.accept_any({"m16n8k8", "m16n8k16"});
  const std::size_t depth_blocks = shape == "m16n8k16" ? 2 : 1;
  statement.require_target(depth_blocks == 2 ? 80 : 75);
  const std::vector<Register> d = statement.list(0), a = statement.list(1), b = statement.list(2), c = statement.list(3);
  const bool known_layout = !shape.empty() && statement.accept("row") && statement.accept("col");
  const bool known_sizes = d.size() == 4 && c.size() == 4 && a.size() == 2 * depth_blocks && b.size() == depth_blocks;
  if (!known_layout || !known_sizes || statement.types.size() != 4 || statement.types[1].kind != 'f') statement.unknown();
  return [=](Warp& warp) {
    FloatBlock sums[2];
    for (int n = 0; n < 4; ++n) sums[n / 2][n % 2] = std::bit_cast<Lanes<float>>(warp.read(c[n]));
    for (std::size_t k = 0; k < depth_blocks; ++k) {
      add_products(sums, {widen(warp.read(a[2 * k])), widen(warp.read(a[2 * k + 1]))}, widen(warp.read(b[k])));
    }
    for (int n = 0; n < 4; ++n) warp.write(d[n], std::bit_cast<Bits>(sums[n / 2][n % 2]));
  };
}

}  // namespace

Action decode_warp_wide(Decoder& statement) {
  const std::string& name = statement.name();
  if (!statement.accept("sync")) return {};
  statement.accept("aligned");
  if (name == "shfl") return decode_shuffle(statement);
  if (name == "vote") return decode_vote(statement);
  if (name == "mma") return decode_product(statement);
  if (name == "ldmatrix") return decode_load_matrix(statement);
  if (name == "movmatrix" && statement.accept("m8n8") && statement.accept("trans")) {
    const Register target = statement.single(0), source = statement.single(1);
    return [=](Warp& warp) { warp.write(target, transposed(warp.read(source))); };
  }
  if (name == "bar" && statement.accept("warp")) {
    return [members = statement.single(0)](Warp& warp) {
      require_whole_warp(warp, members);
      warp.shared->warp_barrier(warp.index);
    };
  }
  statement.unknown();
}

}  // namespace ptx
