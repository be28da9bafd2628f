// Streams. Queued work runs as late as CUDA allows, so a missing wait gives wrong values every time.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "state.hpp"

namespace driver {

using Work = std::function<void()>;

// Its nodes are in the order of their capture, which is one that they may run in.
struct Graph {
  std::vector<Work> nodes;
};

struct Capture {
  Graph graph;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  bool spoiled = false;
};

struct Stream {
  std::deque<Work> queue;
  std::uint64_t queued = 0;
  std::uint64_t finished = 0;
  bool follows_default = false;  // made without CU_STREAM_NON_BLOCKING
  std::shared_ptr<Capture> capture;

  // Queues the work, or adds it to the graph that is being captured.
  void submit(Work work);
  void run_until(std::uint64_t position);
  void finish() { run_until(queued); }
  // Refuses the call and spoils the capture, if there is one.
  void refuse_if_capturing(CUresult status, const char* reason);
};

Stream& stream_of(CUstream handle);
void finish_all_work();
void discard_all_work();

// Allocating, freeing and waiting spoil a capture, on any stream, unless its mode or this thread's is relaxed.
void refuse_if_unsafe_for_captures();

}  // namespace driver
