// The fused kernel on the CPU.
#include "entry_point.hpp"
#include "machine_code.hpp"
#include "runner.hpp"
#include "thread_pool.hpp"

namespace graformer {
namespace {

constexpr std::size_t kPageBytes = 4096;
// A pose's time goes with the size of the weights. Reading this much takes a few times as long as waking a thread.
constexpr std::size_t kBytesWorthAThread = 4 << 20;

struct NetworkCall {
  const float* inputs;
  float* poses;
  std::size_t count;
  const void* constants;
  void* scratch;
};

Signature network_signature(const Bundle& bundle) {
  return Signature(bundle, "network", "direct",
                   {GRAFORMER_MEMBER(NetworkCall, inputs, "pointer"), GRAFORMER_MEMBER(NetworkCall, poses, "pointer"),
                    GRAFORMER_MEMBER(NetworkCall, count, "i64"), GRAFORMER_MEMBER(NetworkCall, constants, "pointer"),
                    GRAFORMER_MEMBER(NetworkCall, scratch, "pointer")});
}

class FusedCpuRunner final : public Runner {
 public:
  FusedCpuRunner(const Bundle& bundle, const Artifact& source, unsigned threads)
      : Runner(source),
        code_(bundle, source),
        signature_(network_signature(bundle)),
        network_(code_.function<Network>(bundle, "network")),
        joints_(bundle.joints()),
        chunk_(1 + kBytesWorthAThread / code_.bytes()),
        scratch_stride_((source.code.scratch_bytes / kPageBytes + 1) * kPageBytes),
        scratch_(threads * scratch_stride_),
        pool_(threads) {}

  void run(const float* inputs, std::size_t batch, float* poses) override {
    const auto run_chunk = [&](std::size_t thread, std::size_t start, std::size_t stop) {
      const NetworkCall call{inputs + start * joints_ * 2, poses + start * joints_ * 3, stop - start, code_.constants(),
                             scratch_.at(thread * scratch_stride_)};
      const auto words = signature_.values(&call);
      network_(words[0], words[1], words[2], words[3], words[4]);
    };
    pool_.parallel_for(batch, chunk_, std::cref(run_chunk));  // a std::function holds a reference without allocating
  }

  std::string arithmetic() const override { return artifact.code.arithmetic + ", " + artifact.built_for; }

 private:
  // Every calling convention passes a pointer as it does an integer of its size.
  using Network = void(std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t, std::uint64_t);

  LoadedCode code_;
  Signature signature_;
  Network* network_;
  std::size_t joints_, chunk_, scratch_stride_;
  Pages scratch_;
  ThreadPool pool_;
};

}  // namespace

std::unique_ptr<Runner> open_fused_cpu(const Bundle& bundle, const Artifact& artifact, unsigned threads) {
  return std::make_unique<FusedCpuRunner>(bundle, artifact, threads > 0 ? threads : usable_cores());
}

}  // namespace graformer
