// Calls one function of a lift.*.bin file once, natively or under qemu.
//
//   run_lift FILE ENTRY
//
// stdin holds the call's record, as a 64-bit size and that many bytes. Then come the arrays that the record points to,
// each likewise after its field's number. All go back to stdout in the same order, without their sizes.
// Each ends at a page that cannot be touched.
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace {

constexpr std::size_t kRoom = 1 << 20;

char* room() {
  void* start = mmap(nullptr, 2 * kRoom, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(start, kRoom, PROT_READ | PROT_WRITE);
  return static_cast<char*>(start);
}

bool read_number(std::uint64_t& number) { return std::fread(&number, sizeof number, 1, stdin) == 1; }

char* read_array(std::vector<std::string_view>& arrays) {
  std::uint64_t size = 0;
  read_number(size);
  char* start = room() + kRoom - size;
  arrays.emplace_back(start, std::fread(start, 1, size, stdin));
  return start;
}

}  // namespace

int main(int, char** argv) {
  char* code = room();
  std::fread(code, 1, kRoom, std::fopen(argv[1], "rb"));
  mprotect(code, kRoom, PROT_READ | PROT_EXEC);

  std::vector<std::string_view> arrays;
  char** record = reinterpret_cast<char**>(read_array(arrays));
  for (std::uint64_t field = 0; read_number(field);) record[field] = read_array(arrays);

  reinterpret_cast<void (*)(char**)>(code + std::atol(argv[2]))(record);
  for (const std::string_view array : arrays) std::fwrite(array.data(), 1, array.size(), stdout);
}
