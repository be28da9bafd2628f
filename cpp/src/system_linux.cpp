#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <new>

#include "messages.hpp"
#include "system.hpp"

namespace graformer {

Pages::Pages(std::size_t bytes)
    : bytes_(bytes), start_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
  if (start_ == MAP_FAILED) throw std::bad_alloc();
}

Pages::~Pages() { munmap(start_, bytes_); }

void Pages::make_executable() {
  __builtin___clear_cache(at(0), at(bytes_));  // Arm's instruction cache does not follow writes
  if (mprotect(start_, bytes_, PROT_READ | PROT_EXEC) != 0) {
    unavailable("this system does not let generated code run (", std::strerror(errno), ")");
  }
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

std::uint32_t process_id() { return static_cast<std::uint32_t>(getpid()); }

// A thread inherits the mask of the one that starts it.
void with_signals_blocked(const std::function<void()>& start_threads) {
  sigset_t every_signal, callers_mask;
  sigfillset(&every_signal);
  pthread_sigmask(SIG_SETMASK, &every_signal, &callers_mask);
  start_threads();
  pthread_sigmask(SIG_SETMASK, &callers_mask, nullptr);
}

const char* const kCudaDriver = "libcuda.so.1";

void* open_library(const char* name) { return dlopen(name, RTLD_NOW); }

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace graformer
