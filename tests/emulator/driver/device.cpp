// Starting the driver, describing the GPU, and its one context.
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <vector>

#include "state.hpp"
#include "streams.hpp"

namespace driver {
namespace {

std::mutex one_call_at_a_time;
bool initialised = false;
int context_users = 0;
thread_local std::vector<CUcontext> context_stack;

CUcontext primary_context() { return reinterpret_cast<CUcontext>(&context_users); }

int attribute_value(CUdevice_attribute attribute) {
  const GpuModel gpu = GpuModel::chosen();
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return gpu.arch / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return gpu.arch % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return gpu.multiprocessors;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return gpu.integrated;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return gpu.most_shared_bytes();
    default: throw Refusal{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks attribute " + std::to_string(attribute)};
  }
}

}  // namespace

GpuModel GpuModel::chosen() {
  GpuModel gpu;
  if (const char* text = std::getenv("EMULATED_GPU")) {
    std::sscanf(text, "%d %d %d %d", &gpu.arch, &gpu.integrated, &gpu.multiprocessors, &gpu.driver_version);
  }
  return gpu;
}

int GpuModel::most_shared_bytes() const {
  if (arch < 80) return 64 * 1024;
  if (arch == 80 || arch == 87) return 163 * 1024;
  if (arch == 86 || arch == 89 || arch >= 120) return 99 * 1024;
  return 227 * 1024;
}

int GpuModel::newest_ptx() const {
  if (driver_version >= 13000) return 90;
  return driver_version >= 12060 ? 85 : 80;
}

State& state() {
  static State& shared = *new State;  // never destroyed: the program may call until it exits
  return shared;
}

void complain(const std::string& message) {
  const char* path = std::getenv("EMULATED_GPU_LOG");
  std::FILE* log = path == nullptr ? nullptr : std::fopen(path, "a");
  std::fprintf(log == nullptr ? stderr : log, "%s\n", message.c_str());
  if (log != nullptr) std::fclose(log);
}

CUresult after_init(const char* name, const std::function<void()>& body) {
  const std::lock_guard lock(one_call_at_a_time);
  try {
    require(initialised, CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
    body();
    return CUDA_SUCCESS;
  } catch (const Refusal& refusal) {
    if (refusal.status != state().sticky_error) complain(name + (": " + refusal.reason));
    return refusal.status;
  }
}

CUresult in_context(const char* name, const std::function<void()>& body) {
  return after_init(name, [&] {
    require(!context_stack.empty() && context_users > 0, CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    require(state().sticky_error == CUDA_SUCCESS, state().sticky_error, "an earlier fault");
    body();
  });
}

}  // namespace driver

using namespace driver;

// Not CUDA's: lets one test follow another, which may have left a fault or unfinished work.
extern "C" void emulatorReset() {
  const std::lock_guard lock(one_call_at_a_time);
  discard_all_work();
  state().sticky_error = CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  const std::lock_guard lock(one_call_at_a_time);
  if (GpuModel::chosen().arch == 0) return CUDA_ERROR_NO_DEVICE;
  initialised = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = GpuModel::chosen().driver_version;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult status, const char** name) {
  thread_local std::string text;
  text = "CUDA_ERROR_" + std::to_string(status);
  *name = text.c_str();
  return CUDA_SUCCESS;
}

// How cuda-bindings finds each function. One that is newer than the driver stays null.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t,
                          CUdriverProcAddressQueryResult* result) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  *function = nullptr;
  if (version > GpuModel::chosen().driver_version) return CUDA_ERROR_INVALID_VALUE;
  *function = dlsym(library, (name + std::string("_v2")).c_str());
  if (*function == nullptr) *function = dlsym(library, name);
  if (result != nullptr) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return after_init(__func__, [&] {
    require(ordinal == 0, CUDA_ERROR_INVALID_DEVICE, "there is one GPU");
    *device = 0;
  });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  return after_init(__func__, [&] {
    std::memset(name, 0xFF, length);  // a real driver leaves the rest as it was
    std::snprintf(name, length, "Emulated sm_%d", GpuModel::chosen().arch);
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return after_init(__func__, [&] { *value = attribute_value(attribute); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  return after_init(__func__, [&] {
    ++context_users;
    *context = primary_context();
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return after_init(__func__, [&] {
    require(context_users > 0, CUDA_ERROR_INVALID_CONTEXT, "the context was not retained");
    --context_users;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return after_init(__func__, [&] {
    require(context == primary_context() && context_users > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not live");
    context_stack.push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return after_init(__func__, [&] {
    require(!context_stack.empty(), CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    if (context != nullptr) *context = context_stack.back();
    context_stack.pop_back();
  });
}
