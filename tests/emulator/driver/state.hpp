// What every call of the stand-in driver shares: the chosen GPU, the live handles and the checks on entry.
#pragma once

#include <cuda.h>

#include <any>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "../ptx/global_memory.hpp"

namespace driver {

// From the environment at each call, so that a test can change it: EMULATED_GPU="87 1 2 12060".
struct GpuModel {
  int arch = 0;  // 0 where there is no GPU
  int integrated = 0;
  int multiprocessors = 0;
  int driver_version = 13000;

  static GpuModel chosen();
  int most_shared_bytes() const;
  int newest_ptx() const;
};

// A call that a real driver would refuse, or that it would accept by luck.
struct Refusal {
  CUresult status;
  std::string reason;
};

inline void require(bool holds, CUresult status, const char* reason) {
  if (!holds) throw Refusal{status, reason};
}

struct State {
  ptx::GlobalMemory memory;
  std::map<const void*, std::any> handles;  // each holds a shared_ptr
  std::uintptr_t last_handle = 0x1000;
  CUresult sticky_error = CUDA_SUCCESS;  // after a kernel's fault, every call fails
};

State& state();

// Appends to the file that EMULATED_GPU_LOG names, where the test looks.
void complain(const std::string& message);

// No handle is used twice, so one that was destroyed is always noticed.
template <class Handle, class Object>
Handle make_handle(std::shared_ptr<Object> object) {
  const auto handle = reinterpret_cast<Handle>(state().last_handle += 16);
  state().handles[handle] = std::move(object);
  return handle;
}

template <class Object>
std::shared_ptr<Object> object_of(const void* handle) {
  const auto entry = state().handles.find(handle);
  const auto* object =
      entry == state().handles.end() ? nullptr : std::any_cast<std::shared_ptr<Object>>(&entry->second);
  require(object != nullptr, CUDA_ERROR_INVALID_HANDLE, "the handle is destroyed, or of another kind");
  return *object;
}

template <class Object>
void destroy_handle(const void* handle) {
  object_of<Object>(handle);
  state().handles.erase(handle);
}

// These run a call's body under the one lock, and turn a Refusal into a status and a complaint.
CUresult after_init(const char* name, const std::function<void()>& body);
CUresult in_context(const char* name, const std::function<void()>& body);

}  // namespace driver
