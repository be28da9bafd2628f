// A mutex that refuses, where a plain one would hang, in a process that was forked while another thread held it.
#pragma once

#include <atomic>
#include <mutex>

#include "messages.hpp"
#include "system.hpp"

namespace graformer {

class ForkSafeMutex {
 public:
  void lock() {
    const std::uint64_t process = process_id();
    std::uint64_t before = callers_.load();
    std::uint64_t after = 0;
    do {
      const std::uint64_t threads = before & kThreadBits;
      if (threads > 0 && before >> kProcessShift != process) {
        fail("this process was forked during another thread's call to the Lifter; load one of its own");
      }
      after = process << kProcessShift | (threads + 1);
    } while (!callers_.compare_exchange_weak(before, after));
    mutex_.lock();
  }

  void unlock() {
    mutex_.unlock();
    --callers_;
  }

 private:
  static constexpr int kProcessShift = 32;
  static constexpr std::uint64_t kThreadBits = 0xFFFFFFFF;

  // How many threads hold or await the mutex, and the process that they are in. One word, so a fork sees both at once.
  std::atomic<std::uint64_t> callers_{0};
  std::mutex mutex_;
};

}  // namespace graformer
