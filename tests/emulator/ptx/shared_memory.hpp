// A thread block's shared memory, which remembers who has touched each byte since the last barrier.
//
// Two threads that touch one byte between barriers, one of them writing, are a race in whichever order they
// run here. So a missing barrier is noticed even when the values happen to be right.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

#include "fault.hpp"

namespace ptx {

class SharedMemory {
 public:
  static constexpr std::uint64_t kFirstAddress = 1024;

  void reset(std::size_t bytes) {
    data_.assign(bytes, 0);
    writers_.assign(bytes, kNeverWritten);
    readers_.assign(bytes, kNobody);
  }

  template <int kBytes>
  void read(std::uint64_t address, unsigned thread, void* value) {
    const std::size_t at = offset_of(address, kBytes);
    const Mark self = mark_of(thread);
    const Mark* __restrict writers = &writers_[at];
    Mark* __restrict readers = &readers_[at];
    Mark conflicts = 0;
    for (int byte = 0; byte < kBytes; ++byte) {
      conflicts |= !is_ordered(writers[byte], self);
      readers[byte] = with_reader(readers[byte], self);
    }
    if (conflicts != 0) explain_read(at, self);
    std::memcpy(value, &data_[at], kBytes);
  }

  template <int kBytes>
  void write(std::uint64_t address, unsigned thread, const void* value) {
    store<kBytes>(address, thread, value, mark_of(thread));
  }

  // cp.async: nobody may touch these bytes until `finish_copy`.
  template <int kBytes>
  void begin_copy(std::uint64_t address, unsigned thread, const void* value) {
    store<kBytes>(address, thread, value, kInFlight);
  }

  void finish_copy(std::uint64_t address, unsigned bytes, unsigned thread) {
    std::fill_n(&writers_[address - kFirstAddress], bytes, mark_of(thread));
  }

  void block_barrier() {
    for (Mark& writer : writers_) writer = writer >= kInFlight ? writer : kNobody;
    for (Mark& reader : readers_) reader = kNobody;
  }

  void warp_barrier(unsigned warp) {
    const Mark synced = mark_of(32 * warp) | kSyncedWarp;
    for (Mark& writer : writers_) writer = same_warp(writer, synced) ? synced : writer;
    for (Mark& reader : readers_) reader = same_warp(reader, synced) ? synced : reader;
  }

 private:
  // 64 times a warp's number, plus a lane's number or one of the next two. The other four belong to no warp.
  using Mark = std::uint16_t;
  static constexpr Mark kSeveralLanes = 32;
  static constexpr Mark kSyncedWarp = 33;
  static constexpr Mark kNobody = 0x7000;
  static constexpr Mark kSeveralWarps = 0x7001;
  static constexpr Mark kInFlight = 0x7002;
  static constexpr Mark kNeverWritten = 0x7003;
  static constexpr Mark kWarpBits = 0xFFC0;

  static Mark mark_of(unsigned thread) { return static_cast<Mark>(thread / 32 * 64 + thread % 32); }
  static bool same_warp(Mark first, Mark second) { return Mark(first & kWarpBits) == Mark(second & kWarpBits); }

  // Whether whatever `earlier` did is sure to be over for `self`.
  static bool is_ordered(Mark earlier, Mark self) {
    return (earlier == kNobody) | (earlier == self) | (earlier == Mark((self & kWarpBits) | kSyncedWarp));
  }

  static Mark with_reader(Mark readers, Mark self) {
    const Mark several = same_warp(readers, self) ? Mark((self & kWarpBits) | kSeveralLanes) : kSeveralWarps;
    return is_ordered(readers, self) ? self : several;
  }

  std::size_t offset_of(std::uint64_t address, std::size_t bytes) const {
    const std::uint64_t offset = address - kFirstAddress;
    if (offset > data_.size() || offset + bytes > data_.size()) fail("is out of bounds", offset);
    if (offset % bytes != 0) fail("is misaligned", offset);
    return offset;
  }

  template <int kBytes>
  void store(std::uint64_t address, unsigned thread, const void* value, Mark writer) {
    const std::size_t at = offset_of(address, kBytes);
    const Mark self = mark_of(thread);
    const bool changes = std::memcmp(&data_[at], value, kBytes) != 0;  // threads may all store one value
    Mark read_by_others = 0, written_by_others = 0, in_flight = 0;
    for (std::size_t byte = at; byte < at + kBytes; ++byte) {
      read_by_others |= !is_ordered(readers_[byte], self);
      written_by_others |= !is_ordered(writers_[byte], self) & (writers_[byte] != kNeverWritten);
      in_flight |= writers_[byte] == kInFlight;
    }
    if (read_by_others != 0) fail("is overwritten with no barrier since another thread read it", at);
    if (changes && in_flight != 0) fail("is overwritten before its cp.async was waited for", at);
    if (changes && written_by_others != 0) fail("is overwritten with no barrier since another thread wrote it", at);
    std::memcpy(&data_[at], value, kBytes);
    std::fill_n(&writers_[at], kBytes, writer);
  }

  [[noreturn]] void explain_read(std::size_t at, Mark self) const {
    while (is_ordered(writers_[at], self)) ++at;
    if (writers_[at] == kNeverWritten) fail("is read uninitialised, or with no barrier after its writer", at);
    if (writers_[at] == kInFlight) fail("is read before its cp.async was waited for", at);
    fail("is read with no barrier since another thread wrote it", at);
  }

  [[noreturn]] static void fail(const char* what, std::uint64_t offset) {
    throw Fault("shared memory at byte " + std::to_string(static_cast<std::int64_t>(offset)) + " " + what);
  }

  std::vector<char> data_;
  std::vector<Mark> writers_;
  std::vector<Mark> readers_;
};

}  // namespace ptx
