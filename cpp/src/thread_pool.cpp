#include "thread_pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "system.hpp"

namespace graformer {

struct ThreadPool::State {
  void run_worker(std::size_t thread) {
    std::unique_lock lock(mutex);
    while (true) {
      work_waits.wait(lock, [&] { return stopping || next < count; });
      if (stopping) return;
      take_chunks(lock, thread);
      if (busy == 0) all_done.notify_one();
    }
  }

  void take_chunks(std::unique_lock<std::mutex>& lock, std::size_t thread) {
    while (next < count) {
      const std::size_t start = next;
      const std::size_t stop = std::min(start + chunk, count);
      next = stop;
      ++busy;
      lock.unlock();
      (*work)(thread, start, stop);
      lock.lock();
      --busy;
    }
  }

  std::vector<std::thread> workers;
  std::mutex mutex;  // guards all that follows
  std::condition_variable work_waits, all_done;
  const Work* work = nullptr;
  std::size_t count = 0, chunk = 0, next = 0, busy = 0;
  bool stopping = false;
};

ThreadPool::ThreadPool(unsigned threads) : state_(std::make_unique<State>()), process_(process_id()) {
  with_signals_blocked([&] {
    try {
      for (std::size_t thread = 1; thread < threads; ++thread) {
        state_->workers.emplace_back(&State::run_worker, state_.get(), thread);
      }
    } catch (const std::exception&) {
      // The system has no more threads or memory, so those that did start share the work.
    }
  });
}

ThreadPool::~ThreadPool() {
  if (has_forked()) {
    static_cast<void>(state_.release());  // destroying it would wait for ever
    return;
  }
  {
    const std::lock_guard lock(state_->mutex);
    state_->stopping = true;
  }
  state_->work_waits.notify_all();
  for (std::thread& worker : state_->workers) worker.join();
}

// A fork copies no threads.
bool ThreadPool::has_forked() const { return process_id() != process_; }

void ThreadPool::parallel_for(std::size_t count, std::size_t chunk, const Work& work) {
  State& pool = *state_;
  if (count < 2 * chunk || pool.workers.empty() || has_forked()) return work(0, 0, count);
  std::unique_lock lock(pool.mutex);
  pool.work = &work;
  pool.count = count;
  pool.chunk = chunk;
  pool.next = 0;
  const std::size_t wanted = std::min(pool.workers.size(), count / chunk - 1);
  for (std::size_t n = 0; n < wanted; ++n) pool.work_waits.notify_one();
  pool.take_chunks(lock, 0);
  pool.all_done.wait(lock, [&] { return pool.busy == 0; });
}

}  // namespace graformer
