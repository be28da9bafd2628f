// Loading PTX and launching its kernels.
#include <cstring>

#include "../ptx/fault.hpp"
#include "../ptx/kernel.hpp"
#include "state.hpp"
#include "streams.hpp"

namespace driver {
namespace {

struct Function {
  ptx::Kernel kernel;
  std::size_t allowed_dynamic_bytes;
};

struct Module {
  std::map<std::string, CUfunction> functions;
  std::map<std::string, std::uint64_t> variables;
};

constexpr std::size_t kSharedBytesWithoutAsking = 48 * 1024;

std::uint64_t place_variable(const ptx::Variable& variable) {
  const std::uint64_t address = state().memory.allocate(variable.bytes(), false);
  char* bytes = state().memory.bytes_at(address, variable.bytes());
  for (std::size_t n = 0; n < variable.elements; ++n) {
    const std::uint64_t value = n < variable.values.size() ? ptx::literal_bits(variable.values[n]) : 0;
    std::memcpy(bytes + n * variable.element_bytes, &value, variable.element_bytes);
  }
  return address;
}

std::shared_ptr<Module> load_module(const char* text) {
  const GpuModel gpu = GpuModel::chosen();
  const ptx::Source source = ptx::parse(text);
  require(source.version <= gpu.newest_ptx(), CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver");
  require(source.target <= gpu.arch, CUDA_ERROR_INVALID_PTX, "the PTX is for a newer GPU");
  const auto module = std::make_shared<Module>();
  for (const ptx::Variable& variable : source.variables) {
    if (variable.space != "shared") module->variables[variable.name] = place_variable(variable);
  }
  for (const ptx::Entry& entry : source.entries) {
    ptx::Kernel kernel(source, entry, module->variables);
    require(kernel.static_shared_bytes <= kSharedBytesWithoutAsking, CUDA_ERROR_INVALID_PTX, "too much shared memory");
    const std::size_t allowed = kSharedBytesWithoutAsking - kernel.static_shared_bytes;
    module->functions[entry.name] =
        make_handle<CUfunction>(std::make_shared<Function>(Function{std::move(kernel), allowed}));
  }
  return module;
}

}  // namespace
}  // namespace driver

using namespace driver;

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return in_context(__func__, [&] {
    try {
      *module = make_handle<CUmodule>(load_module(static_cast<const char*>(image)));
    } catch (const std::exception& error) {
      throw Refusal{CUDA_ERROR_INVALID_PTX, error.what()};
    }
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return in_context(__func__, [&] {
    const auto module = object_of<Module>(handle);
    finish_all_work();
    for (const auto& [name, function] : module->functions) destroy_handle<Function>(function);
    for (const auto& [name, address] : module->variables) state().memory.release(address);
    destroy_handle<Module>(handle);
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return in_context(__func__, [&] {
    const auto module = object_of<Module>(handle);
    require(module->functions.contains(name), CUDA_ERROR_NOT_FOUND, "the module has no kernel of this name");
    *function = module->functions[name];
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return in_context(__func__, [&] {
    const auto function = object_of<Function>(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED,
            "the stand-in lacks this attribute");
    const std::size_t most = GpuModel::chosen().most_shared_bytes() - function->kernel.static_shared_bytes;
    require(static_cast<std::size_t>(value) <= most, CUDA_ERROR_INVALID_VALUE, "more shared memory than this GPU has");
    function->allowed_dynamic_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned blocks, unsigned blocks_y, unsigned blocks_z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes, CUstream stream,
                        void** parameters, void** extra) {
  return in_context(__func__, [&] {
    const auto function = object_of<Function>(handle);
    const ptx::Kernel& kernel = function->kernel;
    require(blocks_y * blocks_z * threads_y * threads_z == 1 && extra == nullptr, CUDA_ERROR_NOT_SUPPORTED,
            "the stand-in launches in one dimension, from a list of parameters");
    require(blocks > 0 && threads > 0, CUDA_ERROR_INVALID_VALUE, "the launch is empty");
    require(threads <= kernel.max_threads && (kernel.required_threads == 0 || threads == kernel.required_threads),
            CUDA_ERROR_INVALID_VALUE, "the kernel does not take this many threads");
    require(shared_bytes <= function->allowed_dynamic_bytes, CUDA_ERROR_INVALID_VALUE,
            "more shared memory than the kernel was allowed");
    const ptx::Launch launch{blocks, threads, shared_bytes, kernel.pack_parameters(parameters)};
    stream_of(stream).submit([launch, loaded = std::weak_ptr(function)] {
      if (loaded.expired()) throw ptx::Fault("a graph launches a kernel that was unloaded");
      ptx::run(loaded.lock()->kernel, launch, state().memory);
    });
  });
}
