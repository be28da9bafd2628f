#include <bitset>
#include <new>

#include "messages.hpp"
#include "system.hpp"

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

namespace graformer {

Pages::Pages(std::size_t bytes)
    : bytes_(bytes), start_(VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE)) {
  if (start_ == nullptr) throw std::bad_alloc();
}

Pages::~Pages() { VirtualFree(start_, 0, MEM_RELEASE); }

void Pages::make_executable() {
  DWORD former_protection = 0;
  if (!VirtualProtect(start_, bytes_, PAGE_EXECUTE_READ, &former_protection)) {
    unavailable("this system does not let generated code run (error ", GetLastError(), ")");
  }
  FlushInstructionCache(GetCurrentProcess(), start_, bytes_);
}

unsigned usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR present = 0;
  if (!GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) || allowed == 0) return 1;
  return static_cast<unsigned>(std::bitset<64>(allowed).count());
}

std::uint32_t process_id() { return GetCurrentProcessId(); }

// Windows sends no signal to a thread that is already running.
void with_signals_blocked(const std::function<void()>& start_threads) { start_threads(); }

const char* const kCudaDriver = "nvcuda.dll";

// Only from the system's folder, so that a file in the working directory cannot stand in for it.
void* open_library(const char* name) { return LoadLibraryExA(name, nullptr, LOAD_LIBRARY_SEARCH_SYSTEM32); }

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

}  // namespace graformer
