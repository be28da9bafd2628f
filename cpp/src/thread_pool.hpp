// Splitting a batch among threads, in chunks of whole poses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace graformer {

class ThreadPool {
 public:
  // `thread` is 0 for the caller, and below the number of threads. It must not throw.
  using Work = std::function<void(std::size_t thread, std::size_t start, std::size_t stop)>;

  // Starts all but the caller's own thread, or as many as the system allows. They sleep between calls.
  explicit ThreadPool(unsigned threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls `work` for each chunk of `count` poses, and returns when all are done. One caller may do so at a time.
  // Each thread takes the next chunk when it is free, so a core that is busy with something else holds up no other.
  void parallel_for(std::size_t count, std::size_t chunk, const Work& work);

 private:
  struct State;
  bool has_forked() const;

  std::unique_ptr<State> state_;
  std::uint32_t process_;
};

}  // namespace graformer
