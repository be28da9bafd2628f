// Lets the Python tests call the library on host memory.   driver command=NAME SETTING=VALUE...
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <thread>

#include "../src/geometry.hpp"
#include "../src/sha256.hpp"
#include "exchange.hpp"

std::atomic<long> allocations{0};

void* operator new(std::size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return operator new(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace {

using namespace graformer;

void write_details(const std::vector<Details>& people, std::size_t joints) {
  Floats valid, roots, misfit, seen;
  for (const Details& person : people) {
    valid.push_back(person.valid);
    roots.insert(roots.end(), person.root.begin(), person.root.end());
    misfit.push_back(person.misfit);
    for (std::size_t j = 0; j < joints; ++j) seen.push_back(person.seen[j]);
  }
  write_array("valid", valid);
  write_array("roots", roots);
  write_array("misfit", misfit);
  write_array("seen", seen);
}

Floats run_network(Lifter& lifter, const Floats& inputs) {
  Floats poses(inputs.size() / 2 * 3);
  lifter.run(inputs.data(), inputs.size() / (2 * lifter.joints()), poses.data());
  return poses;
}

// The bare network; with `twice`, also from two threads at once.
void run(const Settings& settings) {
  Lifter lifter = settings.lifter();
  std::printf("%s\n", lifter.description().c_str());
  for (const std::string& cause : lifter.passed_over()) std::printf("%s\n", cause.c_str());
  const Floats inputs = read_array("inputs");
  write_array("poses", run_network(lifter, inputs));
  if (!settings.has("twice")) return;
  std::thread other([&] { write_array("other_poses", run_network(lifter, inputs)); });
  write_array("poses", run_network(lifter, inputs));
  other.join();
}

// A child process uses and destroys its parent's Lifter.
void run_in_child(const Settings& settings) {
  std::optional<Lifter> lifter = settings.lifter();
  if (fork() == 0) {
    alarm(20);
    const Floats poses = run_network(*lifter, read_array("inputs"));
    lifter.reset();
    write_array("poses", poses);
    _exit(0);
  }
  wait(nullptr);
}

void lift(const Settings& settings) {
  Lifter lifter = settings.lifter();
  const LiftArguments given(settings);
  Floats poses(given.people * lifter.joints() * 3);
  Floats located(given.people * 3);
  std::vector<Details> details(given.people);
  const bool locates = settings.has("locate");

  const long allocations_before = allocations;
  lifter.lift(given.pixels.data(), given.people, given.input, poses.data(), details.data());
  if (locates) lifter.locate(poses.data(), given.pixels.data(), given.people, given.input, located.data());
  const long allocated = allocations - allocations_before;

  write_array("allocations", {static_cast<float>(allocated)});
  write_array("poses", poses);
  write_array("located", located);
  write_details(details, lifter.joints());
}

void lift_vector(const Settings& settings) {
  Lifter lifter = settings.lifter();
  const LiftArguments given(settings);
  const Floats poses = lifter.lift(given.pixels, given.input);
  write_array("poses", poses);
  if (settings.has("locate")) write_array("located", lifter.locate(poses, given.pixels, given.input));
}

// The steps around a network that is taken to give `output`.
void lift_around(const Settings& settings) {
  const Bundle bundle(settings.text("bundle"));
  const LiftArguments given(settings);
  const Request request(bundle, given.pixels.data(), given.people, given.input);
  const std::size_t joints = bundle.joints();
  Geometry geometry(bundle);
  Prepared prepared(joints);
  Floats inputs(given.people * joints * 2);
  Floats poses = read_array("output");
  std::vector<Details> details;
  for (std::size_t person = 0; person < given.people; ++person) {
    geometry.prepare(request, person, prepared, &inputs[person * joints * 2]);
    details.push_back(geometry.finish(prepared, given.input.max_misfit, &poses[person * joints * 3]));
  }
  write_array("inputs", inputs);
  write_array("poses", poses);
  write_details(details, joints);
}

void enqueue_on_host(const Settings& settings) {
  Floats memory(kMaxJoints * 3);
  settings.lifter().enqueue(memory.data(), 1, memory.data(), nullptr);
}

void list_graphs(const Settings& settings) {
  const Bundle bundle(settings.text("bundle"));
  for (const Artifact& artifact : bundle.required_artifacts("onnx")) std::puts(artifact.file.c_str());
}

void load_camera(const Settings& settings) {
  const Camera camera = Camera::load(settings.text("file"));
  std::printf("%g %g", camera.width(), camera.height());
  for (const float number : camera.lens_numbers()) std::printf(" %g", number);
  std::printf("\n");
}

// The poses of all frames are in one array, and `sizes` says how many each frame has.
void smooth(const Settings& settings) {
  Skeleton skeleton{settings.text("skeleton"), {}, {}};
  std::istringstream names(settings.text("joint_names"));
  for (std::string name; names >> name;) skeleton.joint_names.push_back(name);
  const Floats bones = read_array("bones");
  for (std::size_t n = 0; n < bones.size(); n += 2) {
    skeleton.bones.push_back({static_cast<std::size_t>(bones[n]), static_cast<std::size_t>(bones[n + 1])});
  }
  SmootherOptions options;
  options.min_cutoff_hz = settings.number("min_cutoff_hz", options.min_cutoff_hz);
  options.beta = settings.number("beta", options.beta);
  if (settings.has("height_m")) options.height_m = settings.number("height_m");
  Smoother smoother(skeleton, options);

  Floats poses = read_array("poses");
  Floats roots = read_array("roots");
  const Floats ids = read_array("tracks");
  const std::vector<std::int64_t> tracks(ids.begin(), ids.end());
  std::istringstream times(settings.text("times_s"));
  std::size_t first = 0;
  for (const float size : read_array("sizes")) {
    const auto people = static_cast<std::size_t>(size);
    double time_s = 0;
    times >> time_s;
    float* frame_poses = poses.data() + first * skeleton.joint_names.size() * 3;
    float* frame_roots = roots.empty() ? nullptr : roots.data() + first * 3;
    smoother.update(frame_poses, people, tracks.data() + first, time_s, frame_roots);
    first += people;
  }
  write_array("poses", poses);
  write_array("roots", roots);
}

// Of every start of a file.
void hash(const Settings& settings) {
  const std::string content = read_file(settings.text("file"));
  for (std::size_t size = 0; size <= content.size(); ++size) std::puts(sha256_hex(content.substr(0, size)).c_str());
}

}  // namespace

int main(int argc, char** argv) try {
  const Settings settings(argc, argv);
  const std::map<std::string, void (*)(const Settings&)> commands{
      {"run", run},
      {"run_in_child", run_in_child},
      {"lift", lift},
      {"lift_vector", lift_vector},
      {"lift_around", lift_around},
      {"enqueue_on_host", enqueue_on_host},
      {"list_graphs", list_graphs},
      {"load_camera", load_camera},
      {"smooth", smooth},
      {"hash", hash},
  };
  commands.at(settings.text("command"))(settings);
} catch (const graformer::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
