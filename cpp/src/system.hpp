// All that the library asks of the operating system. system_linux.cpp and system_windows.cpp each give it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace graformer {

// Fresh memory that starts at a page's boundary, and is zero.
class Pages {
 public:
  explicit Pages(std::size_t bytes);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();

  char* at(std::size_t offset) const { return static_cast<char*>(start_) + offset; }

  // The pages are never writable and executable at once.
  void make_executable();

 private:
  std::size_t bytes_;
  void* start_;
};

// The cores that this process may use.
unsigned usable_cores();

std::uint32_t process_id();

// Calls `start_threads`, which must not throw, so that its threads leave the application's signals to the application.
void with_signals_blocked(const std::function<void()>& start_threads);

// The file name of NVIDIA's driver.
extern const char* const kCudaDriver;

// A system library, which stays loaded, and a function in it. Each is null if it is absent.
void* open_library(const char* name);
void* find_symbol(void* library, const char* name);

}  // namespace graformer
