// Sharing a batch out among threads, in chunks of whole poses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace graformer {

class Workers {
 public:
  // `thread` is 0 for the caller, and below the number of threads. It must not throw.
  using Work = std::function<void(std::size_t thread, std::size_t start, std::size_t stop)>;

  // Starts all but the caller's own thread, or as many as the system allows. They sleep between calls.
  explicit Workers(unsigned threads);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // Calls `work` for each chunk of `count` poses, and returns when all are done. One caller may do so at a time.
  // Each thread takes the next chunk when it is free, so a core that is busy with something else holds up no other.
  void share_out(std::size_t count, std::size_t chunk, const Work& work);

 private:
  struct Pool;
  bool has_forked() const;

  std::unique_ptr<Pool> pool_;
  std::uint32_t process_;
};

}  // namespace graformer
