// A warp's registers, and the instructions that act on all of its 32 lanes at once.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "global_memory.hpp"
#include "shared_memory.hpp"

namespace ptx {

constexpr int kLanes = 32;
using LaneMask = std::uint32_t;
constexpr LaneMask kAllLanes = 0xFFFFFFFF;

template <class T>
using Lanes = std::array<T, kLanes>;
using Bits = Lanes<std::uint32_t>;
using WideBits = Lanes<std::uint64_t>;

// A register or a constant. It takes a row of the register file; one of 64 bits has its high half in the next.
struct Register {
  std::uint32_t row = 0;
  std::uint32_t bytes = 4;
};

struct PendingCopy {
  std::uint64_t address;
  unsigned bytes;
  int lane;
  unsigned group;
};

struct Warp {
  unsigned index = 0;
  std::vector<Bits> rows;
  LaneMask active = kAllLanes;  // the lanes that execute the current instruction

  GlobalMemory* global = nullptr;
  SharedMemory* shared = nullptr;
  const std::vector<char>* parameters = nullptr;
  std::vector<PendingCopy> copies;
  Lanes<unsigned> committed_groups{};

  unsigned thread(int lane) const { return index * kLanes + lane; }
  bool is_active(int lane) const { return (active >> lane & 1) != 0; }

  const Bits& read(Register source) const { return rows[source.row]; }

  void write(Register target, const Bits& values) {
    Bits& row = rows[target.row];
    if (active == kAllLanes) {
      row = values;
      return;
    }
    for (int lane = 0; lane < kLanes; ++lane) row[lane] = is_active(lane) ? values[lane] : row[lane];
  }

  WideBits read_wide(Register source) const;
  void write_wide(Register target, const WideBits& values);
};

using Action = std::function<void(Warp&)>;

struct Instruction {
  enum class Kind { kEachLane, kWholeWarp, kBarrier, kBranch, kExit };

  Kind kind = Kind::kEachLane;
  Action action;
  std::size_t branch_target = 0;
  bool has_guard = false;
  bool guard_is_negated = false;
  Register guard;
};

}  // namespace ptx
