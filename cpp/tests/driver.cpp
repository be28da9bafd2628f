// Lets the Python tests call the library. Values go in on stdin and out on stdout, as raw floats.
//
//   driver BUNDLE BACKEND run
//   driver BUNDLE BACKEND lift LAYOUT WIDTH HEIGHT FOCAL SIDE     (all the pixels, then all the scores)
//   driver BUNDLE BACKEND kernels ARCH                            (prints the cubins for that GPU)
#include <cstdio>
#include <future>
#include <graformer/graformer.hpp>
#include <map>

#include "../src/bundle.hpp"

int main(int argc, char** argv) try {
  using namespace graformer;
  const std::vector<std::string> words(argv, argv + argc);
  if (words.at(3) == "kernels") {
    const Bundle bundle(words[1]);
    for (const Kernel& kernel : kernels_for(bundle.find("fused", "fp16")->kernels, unsigned(std::stoi(words.at(4))))) {
      std::puts(kernel.file.c_str());
    }
    return 0;
  }
  const std::map<std::string, Backend> backends{
      {"auto", Backend::Auto}, {"fused", Backend::Fused}, {"tensorrt", Backend::TensorRT}, {"libtorch", Backend::LibTorch}};
  Lifter lifter(words[1], backends.at(words[2]));
  std::vector<float> values;
  for (float value = 0; std::fread(&value, sizeof value, 1, stdin) == 1;) values.push_back(value);

  const auto compute = [&] {
    if (words[3] == "run") {
      std::vector<float> poses(values.size() / 2 * 3);
      lifter.run(values.data(), values.size() / (lifter.joints() * 2), poses.data());
      return poses;
    }
    const Side side = words.at(8) == "left" ? Side::Left : words[8] == "right" ? Side::Right : Side::Unknown;
    const std::vector<float> pixels(values.data(), values.data() + values.size() / 3 * 2);
    const float* scores = values.data() + pixels.size();
    return lifter.lift(pixels, {words[4], std::stod(words[5]), std::stod(words[6]), std::stod(words[7]), scores, side});
  };
  auto other_thread = std::async(std::launch::async, compute);
  for (const std::vector<float>& poses : {compute(), other_thread.get()}) {
    if (!poses.empty()) std::fwrite(poses.data(), sizeof(float), poses.size(), stdout);
  }
} catch (const graformer::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
