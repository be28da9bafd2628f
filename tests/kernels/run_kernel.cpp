// Runs one file of the fused CPU kernel, natively or under qemu. Poses go in on stdin and out on stdout, as raw floats.
//
//   run_kernel FILE ENTRY CODE_BYTES SCRATCH_BYTES JOINTS
//
// Every buffer ends at a page that cannot be touched, and the working memory starts full of NaN.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr std::size_t kMostBytes = 64 << 20;
using Network = void (*)(const char* inputs, char* poses, long count, const char* constants, char* scratch);

char* pages(std::size_t size) {
  return static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

char* guarded(std::size_t size) {
  char* end = pages(2 * kMostBytes) + kMostBytes;
  mprotect(end, kMostBytes, PROT_NONE);
  return static_cast<char*>(std::memset(end - size, 0xff, size));
}

char* guarded_copy(const char* bytes, std::size_t size) {
  return static_cast<char*>(std::memcpy(guarded(size), bytes, size));
}

}  // namespace

int main(int, char** argv) {
  const std::size_t entry = std::atol(argv[2]), code_bytes = std::atol(argv[3]);
  const std::size_t scratch_bytes = std::atol(argv[4]), joints = std::atol(argv[5]);

  char* file = pages(kMostBytes);
  const std::size_t file_bytes = std::fread(file, 1, kMostBytes, std::fopen(argv[1], "rb"));
  const char* constants = guarded_copy(file + code_bytes, file_bytes - code_bytes);
  mprotect(file, kMostBytes, PROT_READ | PROT_EXEC);

  char* given = pages(kMostBytes);
  const std::size_t input_bytes = std::fread(given, 1, kMostBytes, stdin);
  const std::size_t count = input_bytes / (8 * joints), pose_bytes = 12 * joints;
  char* poses = guarded(count * pose_bytes);

  const auto network = reinterpret_cast<Network>(file + entry);
  network(guarded_copy(given, input_bytes), poses, count, constants, guarded(scratch_bytes));
  std::fwrite(poses, pose_bytes, count, stdout);
}
