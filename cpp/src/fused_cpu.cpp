// The fused kernel on the CPU: the bundle's machine code, loaded with no linker.
#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "messages.hpp"
#include "processor.hpp"
#include "runner.hpp"
#include "workers.hpp"

namespace graformer {
namespace {

constexpr std::size_t kPageBytes = 4096;
constexpr unsigned kMaxThreads = 1024;
// A pose's time goes with the size of the weights. Reading this much takes a few times as long as waking a thread.
constexpr std::size_t kBytesWorthAThread = 4 << 20;

// Fresh memory that starts at a page's boundary, and is zero.
class Pages {
 public:
  explicit Pages(std::size_t bytes)
      : bytes_(bytes), start_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    if (start_ == MAP_FAILED) fail("cannot map ", bytes, " bytes for the CPU kernel (", std::strerror(errno), ")");
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(start_, bytes_); }

  char* at(std::size_t offset) const { return static_cast<char*>(start_) + offset; }

  // The pages are never writable and executable at once.
  void make_executable(std::size_t code_bytes) {
    __builtin___clear_cache(at(0), at(code_bytes));  // Arm's instruction cache does not follow writes
    if (mprotect(start_, bytes_, PROT_READ | PROT_EXEC) != 0) {
      fail("this system does not let generated code run (", std::strerror(errno), ")");
    }
  }

 private:
  std::size_t bytes_;
  void* start_;
};

class FusedCpuRunner final : public Runner {
 public:
  FusedCpuRunner(const Artifact& source, const std::string& content, const Instructions& instructions,
                 std::size_t joints, unsigned threads)
      : Runner(source),
        instructions_(instructions),
        joints_(joints),
        chunk_(1 + kBytesWorthAThread / content.size()),
        scratch_stride_((source.code.scratch_bytes / kPageBytes + 1) * kPageBytes),
        code_(content.size()),
        scratch_(threads * scratch_stride_),
        workers_(threads) {
    std::memcpy(code_.at(0), content.data(), content.size());
    code_.make_executable(source.code.code_bytes);
  }

  void run(const float* inputs, std::size_t batch, float* poses) override {
    const auto network = reinterpret_cast<Network>(code_.at(artifact.code.network_entry));
    const char* constants = code_.at(artifact.code.code_bytes);
    const auto run_chunk = [&](std::size_t thread, std::size_t start, std::size_t stop) {
      const auto count = static_cast<std::int64_t>(stop - start);
      char* scratch = scratch_.at(thread * scratch_stride_);
      network(inputs + start * joints_ * 2, poses + start * joints_ * 3, count, constants, scratch);
    };
    workers_.share_out(batch, chunk_, std::cref(run_chunk));  // a std::function holds a reference without allocating
  }

  std::string arithmetic() const override { return artifact.code.arithmetic + ", " + instructions_.name; }

 private:
  using Network = void (*)(const float* inputs, float* poses, std::int64_t count, const void* constants, void* scratch);

  Instructions instructions_;
  std::size_t joints_, chunk_, scratch_stride_;
  Pages code_, scratch_;
  Workers workers_;
};

}  // namespace

std::unique_ptr<Runner> open_fused_cpu(const Bundle& bundle, unsigned threads) {
  if (threads > kMaxThreads) fail("threads is ", threads, "; expected at most ", kMaxThreads, ", or 0 for every core");
  const std::vector<Artifact> artifacts = bundle.required_artifacts("fused-cpu");
  const std::vector<Instructions> runnable = runnable_instructions();
  for (const Instructions& instructions : runnable) {
    for (const Artifact& artifact : artifacts) {
      if (artifact.code.instructions != instructions.key) continue;
      const std::string content = bundle.file(artifact.file);
      if (artifact.code.network_entry >= artifact.code.code_bytes || artifact.code.code_bytes > content.size()) {
        bundle.damaged(artifact.file + " does not hold the code that the manifest describes");
      }
      const unsigned thread_count = threads > 0 ? threads : usable_cores();
      return std::make_unique<FusedCpuRunner>(artifact, content, instructions, bundle.joints(), thread_count);
    }
  }
  fail("the bundle has no code for ", runnable[0].name, "; compile it again");
}

}  // namespace graformer
