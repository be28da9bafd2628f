// Runs a block: each warp in turn as far as the next barrier. Lanes that branch apart meet again further on.
#include <algorithm>

#include "fault.hpp"
#include "kernel.hpp"

namespace ptx {
namespace {

using Kind = Instruction::Kind;

constexpr std::uint64_t kMostSteps = 100'000'000;  // between two barriers; more is taken for an endless loop

// Lanes that are at one instruction.
struct Path {
  std::size_t next;
  LaneMask lanes;
};

class RunningWarp {
 public:
  Warp warp;

  void start(const Kernel& kernel, const Launch& launch, unsigned block) {
    paths_ = {{0, kAllLanes}};
    warp.rows = kernel.initial_rows;
    warp.copies.clear();
    for (int lane = 0; lane < kLanes; ++lane) {
      warp.rows[kernel.thread_index.row][lane] = warp.thread(lane);
      warp.rows[kernel.lane_index.row][lane] = lane;
    }
    warp.rows[kernel.thread_count.row].fill(launch.threads);
    warp.rows[kernel.block_index.row].fill(block);
    warp.rows[kernel.block_count.row].fill(launch.blocks);
  }

  // False if the warp ended instead.
  bool run_to_barrier(const Kernel& kernel) {
    for (std::uint64_t steps = 0; !paths_.empty(); ++steps) {
      if (paths_.size() > 1) choose_path(kernel);
      const std::size_t at = paths_.back().next++;
      try {
        if (steps == kMostSteps) throw Fault("the kernel does not end");
        if (execute(kernel.code[at])) return true;
      } catch (const Fault& fault) {
        throw Fault(fault.what() + (", in warp " + std::to_string(warp.index) + " at: " + kernel.texts[at]));
      }
    }
    return false;
  }

 private:
  // Puts last the path that is furthest behind, among those that need not wait for the others.
  void choose_path(const Kernel& kernel) {
    const auto rank = [&](const Path& path) {
      const Kind kind = kernel.code[path.next].kind;
      return std::pair(kind == Kind::kWholeWarp || kind == Kind::kBarrier, path.next);
    };
    const auto first =
        std::min_element(paths_.begin(), paths_.end(), [&](Path a, Path b) { return rank(a) < rank(b); });
    Path merged{first->next, 0};
    std::erase_if(paths_, [&](const Path& path) {
      if (path.next == merged.next) merged.lanes |= path.lanes;
      return path.next == merged.next;
    });
    paths_.push_back(merged);
  }

  LaneMask guarded_lanes(const Instruction& instruction) const {
    if (!instruction.has_guard) return kAllLanes;
    LaneMask lanes = 0;
    for (int lane = 0; lane < kLanes; ++lane) lanes |= (warp.read(instruction.guard)[lane] & 1) << lane;
    return instruction.guard_is_negated ? ~lanes : lanes;
  }

  // True at a barrier.
  bool execute(const Instruction& instruction) {
    Path& path = paths_.back();
    warp.active = path.lanes & guarded_lanes(instruction);
    if (warp.active == 0) return false;
    switch (instruction.kind) {
      case Kind::kWholeWarp:
        if (warp.active != kAllLanes) throw Fault("only some of a warp's lanes reach an instruction that needs all");
        [[fallthrough]];
      case Kind::kEachLane: instruction.action(warp); return false;
      case Kind::kBarrier:
        if (paths_.size() > 1 || warp.active != path.lanes) throw Fault("only some of a warp's lanes reach a barrier");
        return true;
      default:
        path.lanes &= ~warp.active;
        if (path.lanes == 0) paths_.pop_back();
        if (instruction.kind == Kind::kBranch) paths_.push_back({instruction.branch_target, warp.active});
        return false;
    }
  }

  std::vector<Path> paths_;
};

}  // namespace

void run(const Kernel& kernel, const Launch& launch, GlobalMemory& memory) {
  if (launch.threads % kLanes != 0) throw Fault("the interpreter runs only whole warps");
  SharedMemory shared;
  static std::vector<RunningWarp> warps;  // kept between launches, because their register files are large
  const unsigned warp_count = launch.threads / kLanes;
  if (warps.size() < warp_count) warps.resize(warp_count);
  for (unsigned block = 0; block < launch.blocks; ++block) {
    shared.reset(kernel.static_shared_bytes + launch.dynamic_shared_bytes);
    for (unsigned index = 0; index < warp_count; ++index) {
      Warp& warp = warps[index].warp;
      warp.index = index;
      warp.global = &memory;
      warp.shared = &shared;
      warp.parameters = &launch.parameters;
      warps[index].start(kernel, launch, block);
    }
    for (bool at_barrier = true; at_barrier; shared.block_barrier()) {
      at_barrier = false;
      for (unsigned index = 0; index < warp_count; ++index) at_barrier |= warps[index].run_to_barrier(kernel);
    }
  }
}

}  // namespace ptx
