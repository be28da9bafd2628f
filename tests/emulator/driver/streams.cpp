#include "streams.hpp"

#include <list>

#include "../ptx/fault.hpp"

namespace driver {
namespace {

struct Event {
  bool timed;
  Stream* stream = nullptr;  // where it was last recorded
  std::uint64_t position = 0;
  float milliseconds = 0;
  std::shared_ptr<Capture> capture;  // in which it was last recorded
};

struct ExecutableGraph {
  Graph graph;
};

// The default stream is the first. None is ever removed: its work goes on after it is destroyed.
std::list<Stream>& all_streams() {
  static auto& streams = *new std::list<Stream>(1);
  return streams;
}

Stream& default_stream() { return all_streams().front(); }

Stream& add_stream(bool follows_default) {
  Stream& stream = all_streams().emplace_back();
  stream.follows_default = follows_default;
  return stream;
}

thread_local CUstreamCaptureMode thread_capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
std::uint64_t work_done = 0;  // serves as the clock, so the stand-in's times mean nothing

Work wait_for(Stream& stream, std::uint64_t position) {
  return [&stream, position] { stream.run_until(position); };
}

}  // namespace

void Stream::submit(Work work) {
  if (capture) {
    require(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was spoiled");
    capture->graph.nodes.push_back(std::move(work));
    return;
  }
  const auto push = [&](Work next) {
    queue.push_back(std::move(next));
    ++queued;
  };
  if (follows_default) push(wait_for(default_stream(), default_stream().queued));
  if (this == &default_stream()) {
    for (Stream& other : all_streams()) {
      if (!other.follows_default) continue;
      other.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream waits for a capturing one");
      push(wait_for(other, other.queued));
    }
  }
  push(std::move(work));
}

void Stream::run_until(std::uint64_t position) {
  while (finished < position && state().sticky_error == CUDA_SUCCESS) {
    const Work work = std::move(queue.front());
    queue.pop_front();
    ++finished;
    ++work_done;
    try {
      work();
    } catch (const ptx::Fault& fault) {
      state().sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
      complain(fault.what());
    }
  }
  require(state().sticky_error == CUDA_SUCCESS, state().sticky_error, "an earlier fault");
}

void Stream::refuse_if_capturing(CUresult status, const char* reason) {
  if (!capture) return;
  capture->spoiled = true;
  throw Refusal{status, reason};
}

Stream& stream_of(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return default_stream();
  if (handle != CU_STREAM_PER_THREAD) return **object_of<Stream*>(handle);
  thread_local Stream& own = add_stream(true);
  return own;
}

void finish_all_work() {
  for (Stream& stream : all_streams()) stream.finish();
}

void discard_all_work() {
  for (Stream& stream : all_streams()) {
    stream.queue.clear();
    stream.finished = stream.queued;
    stream.capture = nullptr;
  }
}

void refuse_if_unsafe_for_captures() {
  if (thread_capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (Stream& stream : all_streams()) {
    if (!stream.capture || stream.capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
    const bool both_global =
        stream.capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (both_global || stream.capture->thread == std::this_thread::get_id()) {
      stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed while a stream is capturing");
    }
  }
}

}  // namespace driver

using namespace driver;

CUresult cuStreamCreate(CUstream* handle, unsigned flags) {
  return in_context(__func__, [&] {
    Stream& stream = add_stream((flags & CU_STREAM_NON_BLOCKING) == 0);
    *handle = make_handle<CUstream>(std::make_shared<Stream*>(&stream));
  });
}

CUresult cuStreamDestroy(CUstream handle) {
  return in_context(__func__, [&] { destroy_handle<Stream*>(handle); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return in_context(__func__, [&] {
    Stream& stream = stream_of(handle);
    stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
    refuse_if_unsafe_for_captures();
    stream.finish();
  });
}

CUresult cuCtxSynchronize() {
  return in_context(__func__, [&] {
    for (Stream& stream : all_streams()) {
      stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of the context is capturing");
    }
    finish_all_work();
  });
}

CUresult cuCtxSynchronize_v2(CUcontext) { return cuCtxSynchronize(); }

CUresult cuEventCreate(CUevent* handle, unsigned flags) {
  const bool timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
  return in_context(__func__, [&] { *handle = make_handle<CUevent>(std::make_shared<Event>(Event{timed})); });
}

CUresult cuEventDestroy(CUevent handle) {
  return in_context(__func__, [&] { destroy_handle<Event>(handle); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream_handle) {
  return in_context(__func__, [&] {
    const auto event = object_of<Event>(handle);
    Stream& stream = stream_of(stream_handle);
    event->capture = stream.capture;
    if (stream.capture) return;
    stream.submit([event] { event->milliseconds = static_cast<float>(work_done); });
    event->stream = &stream;
    event->position = stream.queued;
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned) {
  return in_context(__func__, [&] {
    const auto event = object_of<Event>(handle);
    Stream& stream = stream_of(stream_handle);
    if (event->capture) {
      require(event->capture == stream.capture, CUDA_ERROR_CAPTURED_EVENT,
              "the event was recorded in a capture that this stream is not part of");
    } else if (event->stream != nullptr) {
      stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture waits for an event from outside it");
      stream.submit(wait_for(*event->stream, event->position));
    }
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return in_context(__func__, [&] {
    const auto event = object_of<Event>(handle);
    require(!event->capture, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
    refuse_if_unsafe_for_captures();
    if (event->stream != nullptr) event->stream->run_until(event->position);
  });
}

// cuda.h renames this to its second version, which drivers have had since 12.8.
CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return in_context(__func__, [&] {
    for (const auto& event : {object_of<Event>(start), object_of<Event>(end)}) {
      require(event->stream != nullptr && event->timed, CUDA_ERROR_INVALID_HANDLE, "an event has no time");
      require(event->stream->finished >= event->position, CUDA_ERROR_NOT_READY, "an event was not waited for");
    }
    *milliseconds = object_of<Event>(end)->milliseconds - object_of<Event>(start)->milliseconds;
  });
}

#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return cuEventElapsedTime_v2(milliseconds, start, end);
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return in_context(__func__, [&] {
    Stream& stream = stream_of(handle);
    require(&stream != &default_stream(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot capture");
    require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is capturing already");
    stream.capture = std::make_shared<Capture>(Capture{{}, mode, std::this_thread::get_id()});
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return in_context(__func__, [&] {
    const auto& capture = stream_of(handle).capture;
    *status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (capture) *status = capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return in_context(__func__, [&] {
    const auto capture = std::move(stream_of(handle).capture);
    *graph = nullptr;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
    require(!capture->spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was spoiled");
    *graph = make_handle<CUgraph>(std::make_shared<Graph>(capture->graph));
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return after_init(__func__, [&] { std::swap(*mode, thread_capture_mode); });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return in_context(__func__, [&] {
    require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED, "the stand-in only counts nodes");
    *count = object_of<Graph>(graph)->nodes.size();
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  return in_context(__func__, [&] {
    *executable =
        make_handle<CUgraphExec>(std::make_shared<ExecutableGraph>(ExecutableGraph{*object_of<Graph>(graph)}));
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
  return in_context(__func__, [&] {
    Stream& stream = stream_of(handle);
    stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph cannot be launched in a capture");
    for (const Work& node : object_of<ExecutableGraph>(executable)->graph.nodes) stream.submit(node);
  });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return in_context(__func__, [&] { destroy_handle<Graph>(graph); });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return in_context(__func__, [&] { destroy_handle<ExecutableGraph>(executable); });
}
