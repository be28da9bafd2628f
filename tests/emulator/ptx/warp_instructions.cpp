// Instructions in which a warp's lanes exchange values: shuffles, votes and the tensor cores.
//
// The tensor cores see a matrix as 8x8 blocks. A block is one register, in which lane L holds two neighbours:
// columns 2 * (L % 4) and the next, of row L / 4. So a register's 64 halves are its block, row by row.
#include "decoder.hpp"
#include "fault.hpp"
#include "half.hpp"

namespace ptx {
namespace {

using Halves = std::array<std::uint16_t, 64>;

// Interleaving the two halves of a list rotates the bits of each index. Three times swaps row and column.
Bits transposed(const Bits& bits) {
  auto block = std::bit_cast<Halves>(bits);
#pragma GCC unroll 3
  for (int round = 0; round < 3; ++round) {
    const Halves before = block;
    for (int n = 0; n < 32; ++n) {
      block[2 * n] = before[n];
      block[2 * n + 1] = before[32 + n];
    }
  }
  return std::bit_cast<Bits>(block);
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

using Row = float __attribute__((vector_size(32)));
using FloatBlock = std::array<Row, 8>;

FloatBlock widen(const Bits& bits) {
  const auto halves = std::bit_cast<Halves>(bits);
  std::array<float, 64> values;
  for (int n = 0; n < 64; ++n) values[n] = from_half(halves[n]);
  return std::bit_cast<FloatBlock>(values);
}

// sum += a @ b. Tensor cores add in an order of their own, so their last bits differ from these.
void add_product(FloatBlock& sum, const FloatBlock& a, const FloatBlock& b) {
  for (int row = 0; row < 8; ++row) {
    Row product = {};
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) product += a[row][k] * b[k];
    sum[row] += product;
  }
}

// An FP32 block takes two registers: each lane's first value, and its second.
FloatBlock read_block(const Warp& warp, Register first, Register second) {
  Lanes<std::array<std::uint32_t, 2>> pairs;
  for (int lane = 0; lane < kLanes; ++lane) pairs[lane] = {warp.read(first)[lane], warp.read(second)[lane]};
  return std::bit_cast<FloatBlock>(pairs);
}

void write_block(Warp& warp, Register first, Register second, const FloatBlock& block) {
  const auto pairs = std::bit_cast<Lanes<std::array<std::uint32_t, 2>>>(block);
  Bits firsts, seconds;
  for (int lane = 0; lane < kLanes; ++lane) {
    firsts[lane] = pairs[lane][0];
    seconds[lane] = pairs[lane][1];
  }
  warp.write(first, firsts);
  warp.write(second, seconds);
}

// D = A @ B.T + C, with A (16, K) and B (8, K) in FP16, and C and D (16, 8) in FP32.
Action decode_product(Decoder& statement) {
  const std::string shape = statement.accept_any({"m16n8k8", "m16n8k16"});
  const std::size_t depth_blocks = shape == "m16n8k16" ? 2 : 1;
  statement.require_target(depth_blocks == 2 ? 80 : 75);
  const std::vector<Register> d = statement.list(0), a = statement.list(1), b = statement.list(2),
                              c = statement.list(3);
  const bool known_layout = !shape.empty() && statement.accept("row") && statement.accept("col");
  const bool known_sizes = d.size() == 4 && c.size() == 4 && a.size() == 2 * depth_blocks && b.size() == depth_blocks;
  if (!known_layout || !known_sizes || statement.types.size() != 4 || statement.types[1].kind != 'f')
    statement.unknown();
  return [=](Warp& warp) {
    FloatBlock top = read_block(warp, c[0], c[1]), bottom = read_block(warp, c[2], c[3]);
    for (std::size_t k = 0; k < depth_blocks; ++k) {
      const FloatBlock right = widen(transposed(warp.read(b[k])));
      add_product(top, widen(warp.read(a[2 * k])), right);
      add_product(bottom, widen(warp.read(a[2 * k + 1])), right);
    }
    write_block(warp, d[0], d[1], top);
    write_block(warp, d[2], d[3], bottom);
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
