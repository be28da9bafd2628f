// Allocating and copying.
#include <cstring>

#include "../ptx/fault.hpp"
#include "state.hpp"
#include "streams.hpp"

namespace driver {
namespace {

CUdeviceptr address_of(const void* host) { return reinterpret_cast<CUdeviceptr>(host); }

CUdeviceptr allocate(std::size_t bytes, bool on_host) {
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
  refuse_if_unsafe_for_captures();
  return state().memory.allocate(bytes, on_host);
}

// As on a GPU, freeing waits for all work.
void release(CUdeviceptr address, bool on_host) {
  const auto* allocation = state().memory.find(address, 1);
  const bool is_live = allocation != nullptr && allocation->address == address && allocation->on_host == on_host;
  require(is_live, CUDA_ERROR_INVALID_VALUE, "this is not a live allocation");
  refuse_if_unsafe_for_captures();
  finish_all_work();
  state().memory.release(address);
}

bool is_pageable(const void* host) { return state().memory.find(address_of(host), 1) == nullptr; }

void require_allocated(CUdeviceptr address, std::size_t bytes) {
  require(state().memory.find(address, bytes) != nullptr, CUDA_ERROR_INVALID_VALUE, "the bytes are out of bounds");
}

// For queued work, whose memory may have been freed since.
char* live_bytes(CUdeviceptr address, std::size_t count) {
  char* bytes = state().memory.bytes_at(address, count);
  if (bytes == nullptr) throw ptx::Fault("a copy uses memory that was freed");
  return bytes;
}

void copy_allocated(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, Stream& stream) {
  require_allocated(to, bytes);
  require_allocated(from, bytes);
  stream.submit([=] { std::memmove(live_bytes(to, bytes), live_bytes(from, bytes), bytes); });
}

// Pageable memory is read at once, but reaches the device only in the stream's order.
void copy_to_device(CUdeviceptr to, const void* from, std::size_t bytes, Stream& stream) {
  if (!is_pageable(from)) return copy_allocated(to, address_of(from), bytes, stream);
  require_allocated(to, bytes);
  stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph would keep pageable memory's address");
  const std::string staged(static_cast<const char*>(from), bytes);
  stream.submit([=] { staged.copy(live_bytes(to, bytes), bytes); });
}

// A copy to pageable memory is complete on return.
void copy_to_host(void* to, CUdeviceptr from, std::size_t bytes, Stream& stream) {
  if (!is_pageable(to)) return copy_allocated(address_of(to), from, bytes, stream);
  require_allocated(from, bytes);
  stream.refuse_if_capturing(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph would keep pageable memory's address");
  stream.submit([=] { std::memcpy(to, live_bytes(from, bytes), bytes); });
  stream.finish();
}

template <class Value>
void fill(CUdeviceptr to, Value value, std::size_t count, Stream& stream) {
  require_allocated(to, count * sizeof value);
  stream.submit([=] { std::fill_n(reinterpret_cast<Value*>(live_bytes(to, count * sizeof value)), count, value); });
}

}  // namespace
}  // namespace driver

using namespace driver;

CUresult cuMemAlloc(CUdeviceptr* address, std::size_t bytes) {
  return in_context(__func__, [&] { *address = allocate(bytes, false); });
}

CUresult cuMemHostAlloc(void** host, std::size_t bytes, unsigned) {
  return in_context(__func__, [&] { *host = reinterpret_cast<void*>(allocate(bytes, true)); });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context(__func__, [&] { release(address, false); });
}

CUresult cuMemFreeHost(void* host) {
  return in_context(__func__, [&] { release(address_of(host), true); });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned) {
  return in_context(__func__, [&] {
    const auto* allocation = state().memory.find(address_of(host), 1);
    require(allocation != nullptr && allocation->on_host, CUDA_ERROR_INVALID_VALUE, "this is not pinned memory");
    *address = address_of(host);
  });
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, std::size_t count) {
  return in_context(__func__, [&] { fill(to, value, count, stream_of(nullptr)); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, std::size_t count, CUstream stream) {
  return in_context(__func__, [&] { fill(to, value, count, stream_of(stream)); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, std::size_t count, CUstream stream) {
  return in_context(__func__, [&] { fill(to, value, count, stream_of(stream)); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, std::size_t bytes) {
  return in_context(__func__, [&] {
    refuse_if_unsafe_for_captures();
    copy_to_device(to, from, bytes, stream_of(nullptr));
    if (!is_pageable(from)) stream_of(nullptr).finish();
  });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, std::size_t bytes) {
  return in_context(__func__, [&] {
    refuse_if_unsafe_for_captures();
    copy_to_host(to, from, bytes, stream_of(nullptr));
    stream_of(nullptr).finish();
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, std::size_t bytes, CUstream stream) {
  return in_context(__func__, [&] { copy_to_device(to, from, bytes, stream_of(stream)); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return in_context(__func__, [&] { copy_to_host(to, from, bytes, stream_of(stream)); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream stream) {
  return in_context(__func__, [&] { copy_allocated(to, from, bytes, stream_of(stream)); });
}
