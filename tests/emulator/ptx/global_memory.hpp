// The memory that a GPU can reach: its own, and pinned host memory.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

namespace ptx {

class GlobalMemory {
 public:
  struct Allocation {
    std::uint64_t address;
    std::vector<char> bytes;
    bool on_host;

    bool holds(std::uint64_t start, std::size_t count) const {
      return start >= address && start - address < bytes.size() && start - address + count <= bytes.size();
    }
  };

  // New memory reads as NaN. A device address is never used twice, and crashes a host that reads it.
  std::uint64_t allocate(std::size_t size, bool on_host) {
    std::vector<char> bytes(size, static_cast<char>(0xFF));
    const std::uint64_t address = on_host ? reinterpret_cast<std::uint64_t>(bytes.data()) : next_device_address_;
    next_device_address_ += (size / kGap + 2) * kGap;
    allocations_.emplace(address, Allocation{address, std::move(bytes), on_host});
    return address;
  }

  void release(std::uint64_t address) {
    allocations_.erase(address);
    last_used_ = nullptr;
  }

  // The allocation that holds all of these bytes, or null.
  Allocation* find(std::uint64_t address, std::size_t count) {
    if (last_used_ != nullptr && last_used_->holds(address, count)) return last_used_;
    auto next = allocations_.upper_bound(address);
    if (next == allocations_.begin() || !std::prev(next)->second.holds(address, count)) return nullptr;
    last_used_ = &std::prev(next)->second;
    return last_used_;
  }

  // Where these bytes are kept, or null.
  char* bytes_at(std::uint64_t address, std::size_t count) {
    Allocation* allocation = find(address, count);
    return allocation == nullptr ? nullptr : &allocation->bytes[address - allocation->address];
  }

 private:
  static constexpr std::uint64_t kGap = 1 << 20;

  std::map<std::uint64_t, Allocation> allocations_;
  Allocation* last_used_ = nullptr;
  std::uint64_t next_device_address_ = std::uint64_t{1} << 56;
};

}  // namespace ptx
