// Loads, stores and asynchronous copies.
#include <algorithm>

#include "decoder.hpp"
#include "fault.hpp"

namespace ptx {
namespace {

enum class Space { kParameter, kShared, kGlobal };

char* global_bytes(const Warp& warp, std::uint64_t address, std::size_t count, std::size_t alignment) {
  char* bytes = warp.global->bytes_at(address, count);
  if (bytes == nullptr) throw Fault("global memory is used out of bounds");
  if (address % alignment != 0) throw Fault("a global address is misaligned");
  return bytes;
}

Space decode_space(Decoder& statement) {
  if (!statement.accept_any({"param", "param::entry"}).empty()) return Space::kParameter;
  if (!statement.accept_any({"shared", "shared::cta"}).empty()) return Space::kShared;
  statement.accept_any({"global", "const"});
  return Space::kGlobal;
}

// Each lane's bytes, on their way between memory and registers.
using Transfer = Lanes<std::array<char, 16>>;

template <int kBytes>
void load(Warp& warp, Space space, const WideBits& addresses, Transfer& transfer) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!warp.is_active(lane)) continue;
    const std::uint64_t address = addresses[lane];
    if (space == Space::kShared) {
      warp.shared->read<kBytes>(address, warp.thread(lane), &transfer[lane]);
    } else if (space == Space::kGlobal) {
      std::memcpy(&transfer[lane], global_bytes(warp, address, kBytes, kBytes), kBytes);
    } else {
      if (address + kBytes > warp.parameters->size()) throw Fault("a parameter is read out of bounds");
      std::memcpy(&transfer[lane], warp.parameters->data() + address, kBytes);
    }
  }
}

template <int kBytes>
void store(Warp& warp, Space space, const WideBits& addresses, Transfer& transfer) {
  for (int lane = 0; lane < kLanes; ++lane) {
    if (!warp.is_active(lane)) continue;
    if (space == Space::kShared) {
      warp.shared->write<kBytes>(addresses[lane], warp.thread(lane), &transfer[lane]);
    } else {
      std::memcpy(global_bytes(warp, addresses[lane], kBytes, kBytes), &transfer[lane], kBytes);
    }
  }
}

// Moves element `index` of each lane's bytes into a register, which may be wider than the type.
void unpack_element(Warp& warp, const Transfer& transfer, std::size_t index, Type type, Register target) {
  if (type.bytes == 4 && target.bytes == 4) {
    Bits values;
    for (int lane = 0; lane < kLanes; ++lane) std::memcpy(&values[lane], &transfer[lane][4 * index], 4);
    return warp.write(target, values);
  }
  WideBits values{};
  for (int lane = 0; lane < kLanes; ++lane) std::memcpy(&values[lane], &transfer[lane][type.bytes * index], type.bytes);
  warp.write_wide(target, values);
  if (type.kind == 's') warp.write_wide(target, read_integers(warp, target, type));
}

Action decode_load_or_store(Decoder& statement) {
  const bool is_load = statement.name() == "ld";
  const Space space = decode_space(statement);
  statement.accept_any({"v2", "v4"});
  statement.accept_any({"nc", "volatile"});
  statement.accept_any({"ca", "cg", "cs"});
  const Type type = statement.types.at(0);
  const std::vector<Register> values = statement.list(is_load ? 0 : 1);
  const Address address(statement, is_load ? 1 : 0);

  using Mover = void (*)(Warp&, Space, const WideBits&, Transfer&);
  static const Mover loads[] = {load<1>, load<2>, load<4>, load<8>, load<16>};
  static const Mover stores[] = {store<1>, store<2>, store<4>, store<8>, store<16>};
  const std::size_t bytes = type.bytes * values.size();
  if (bytes > 16 || !std::has_single_bit(bytes)) statement.unknown();
  const Mover move = (is_load ? loads : stores)[std::countr_zero(bytes)];

  if (is_load) {
    return [=](Warp& warp) {
      Transfer transfer{};
      move(warp, space, address.read(warp), transfer);
      for (std::size_t n = 0; n < values.size(); ++n) unpack_element(warp, transfer, n, type, values[n]);
    };
  }
  return [=](Warp& warp) {
    Transfer transfer;
    for (std::size_t n = 0; n < values.size(); ++n) {
      const WideBits element = warp.read_wide(values[n]);
      for (int lane = 0; lane < kLanes; ++lane)
        std::memcpy(&transfer[lane][type.bytes * n], &element[lane], type.bytes);
    }
    move(warp, space, address.read(warp), transfer);
  };
}

// A fourth operand says how many bytes to read; the rest become zero.
template <int kBytes>
Action decode_copy(Decoder& statement) {
  const Address to(statement, 0), from(statement, 1);
  const Register count = statement.single(statement.operand_count() - 1);
  if (count.bytes == 1) statement.unknown();
  return [=](Warp& warp) {
    const WideBits targets = to.read(warp), sources = from.read(warp);
    for (int lane = 0; lane < kLanes; ++lane) {
      if (!warp.is_active(lane)) continue;
      const std::uint32_t bytes_read = warp.read(count)[lane];
      if (bytes_read > kBytes) throw Fault("cp.async reads more than it writes");
      char value[kBytes] = {};
      if (bytes_read != 0) std::memcpy(value, global_bytes(warp, sources[lane], bytes_read, kBytes), bytes_read);
      warp.shared->begin_copy<kBytes>(targets[lane], warp.thread(lane), value);
      warp.copies.push_back({targets[lane], kBytes, lane, warp.committed_groups[lane]});
    }
  };
}

void commit_copies(Warp& warp) {
  for (int lane = 0; lane < kLanes; ++lane) warp.committed_groups[lane] += warp.is_active(lane);
}

// Copies arrive as late as they may: only when their own thread waits for their group.
void wait_for_copies(Warp& warp, std::uint64_t groups_left) {
  std::erase_if(warp.copies, [&](const PendingCopy& copy) {
    const bool is_due = warp.is_active(copy.lane) && copy.group + groups_left < warp.committed_groups[copy.lane];
    if (is_due) warp.shared->finish_copy(copy.address, copy.bytes, warp.thread(copy.lane));
    return is_due;
  });
}

Action decode_async(Decoder& statement) {
  statement.require_target(80);
  if (statement.accept("commit_group")) return commit_copies;
  if (statement.accept("wait_group"))
    return [left = statement.constant(0)](Warp& warp) { wait_for_copies(warp, left); };
  if (statement.accept("wait_all")) {
    return [](Warp& warp) {
      commit_copies(warp);
      wait_for_copies(warp, 0);
    };
  }
  const bool any_size = statement.accept_any({"ca", "cg"}) == "ca";
  statement.accept_any({"L2::64B", "L2::128B", "L2::256B"});
  if (decode_space(statement) != Space::kShared || !statement.accept("global")) statement.unknown();
  const std::uint64_t bytes = statement.constant(2);
  if (bytes == 16) return decode_copy<16>(statement);
  if (bytes == 8 && any_size) return decode_copy<8>(statement);
  if (bytes == 4 && any_size) return decode_copy<4>(statement);
  statement.unknown();
}

}  // namespace

Action decode_memory(Decoder& statement) {
  if (statement.name() == "ld" || statement.name() == "st") return decode_load_or_store(statement);
  if (statement.name() == "cp" && statement.accept("async")) return decode_async(statement);
  return {};
}

}  // namespace ptx
