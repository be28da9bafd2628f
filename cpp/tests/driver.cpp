// Lets the Python tests call the library on host memory.   driver command=NAME SETTING=VALUE...
#if !defined(_WIN32)
#include <sys/wait.h>
#include <unistd.h>
#endif

#include <atomic>
#include <cstdlib>
#include <map>
#include <thread>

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

void run_twice(Lifter& lifter, const Floats& inputs) {
  std::thread other([&] { write_array("other_poses", run_network(lifter, inputs)); });
  write_array("poses", run_network(lifter, inputs));
  other.join();
}

// The bare network; with `twice`, from two threads at once.
void run(const Settings& settings) {
  Lifter lifter = settings.lifter();
  std::printf("%s\n", lifter.description().c_str());
  for (const std::string& cause : lifter.passed_over()) std::printf("%s\n", cause.c_str());
  if (settings.has("twice")) return run_twice(lifter, read_array("inputs"));
  write_array("poses", run_network(lifter, read_array("inputs")));
}

// Prints the call's error, if it has one.
template <typename Call>
void print_error(Call call) {
  try {
    call();
  } catch (const Error& error) {
    std::puts(error.what());
  }
}

#if !defined(_WIN32)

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

// Forks until that happens in the middle of another thread's call. The children allocate only to throw.
void fork_during_a_call(const Settings& settings) {
  Lifter lifter = settings.lifter();
  const Floats inputs = read_array("inputs");
  const std::size_t batch = inputs.size() / (2 * lifter.joints());
  Floats poses(inputs.size() / 2 * 3);
  std::atomic<bool> is_running{false}, is_done{false};
  std::thread other([&] {
    is_running = true;
    while (!is_done) lifter.run(inputs.data(), batch, poses.data());
  });
  while (!is_running) std::this_thread::yield();
  for (int status = 0; status == 0; wait(&status)) {
    if (fork() != 0) continue;
    alarm(20);
    try {
      lifter.run(inputs.data(), 1, poses.data());
    } catch (const Error& error) {
      std::fprintf(stderr, "%s\n", error.what());
      _exit(2);
    }
    _exit(0);
  }
  is_done = true;
  other.join();
}

// Two threads share a Lifter whose own threads the system refused, as it does past RLIMIT_NPROC.
void run_with_no_new_threads(const Settings& settings) {
  pthread_attr_t usual, impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, std::size_t{1} << 60);
  pthread_setattr_default_np(&impossible);
  try {
    std::thread([] {}).join();
  } catch (const std::system_error&) {
    std::puts("refused");
  }
  Lifter lifter = settings.lifter();
  pthread_setattr_default_np(&usual);
  run_twice(lifter, read_array("inputs"));
}

#endif

void use_after_a_move(const Settings& settings) {
  Lifter lifter = settings.lifter();
  Smoother smoother(lifter.skeleton());
  Pipeline pipeline(lifter, "coco17");
  const auto moved = std::make_tuple(std::move(lifter), std::move(smoother), std::move(pipeline));
  print_error([&] { lifter.joints(); });
  print_error([&] { lifter.lift(Floats(34), {"coco17"}); });
  print_error([&] { Pipeline(lifter, "coco17").reset(); });
  print_error([&] { smoother.update(nullptr, 0, nullptr, 0); });
  print_error([&] { pipeline.update(Floats(), 0); });
}

// One person's input is at `memory + 100`, and their output at `output_at`.
void overlap(const Settings& settings) {
  Lifter lifter = settings.lifter();
  Floats memory(300);
  float* output = memory.data() + settings.count("output_at");
  print_error([&] { lifter.run(memory.data() + 100, 1, output); });
  std::fill(memory.begin(), memory.end(), 0);
  print_error([&] { lifter.lift(memory.data() + 100, 1, {"body16"}, output); });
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

void enqueue_on_host(const Settings& settings) {
  Floats memory(kMaxJoints * 3);
  settings.lifter().enqueue(memory.data(), 1, memory.data(), nullptr);
}

void load_camera(const Settings& settings) {
  const Camera camera = Camera::load(settings.text("file"), settings.text("name"));
  std::printf("%g %g", camera.width(), camera.height());
  for (const float number : camera.lens_numbers()) std::printf(" %g", number);
  std::printf("\n");
}

// The poses of all frames are in one array, and `sizes` says how many each frame has.
void smooth(const Settings& settings) {
  Skeleton skeleton = settings.lifter().skeleton();
  if (settings.has("no_bones")) skeleton.bones.clear();
  if (settings.has("by_hand")) skeleton = {skeleton.name, skeleton.joint_names, skeleton.bones};
  SmootherOptions options;
  options.min_cutoff_hz = settings.number("min_cutoff_hz", options.min_cutoff_hz);
  options.beta = settings.number("beta", options.beta);
  if (settings.has("height_m")) options.height_m = settings.number("height_m");
  Smoother smoother(skeleton, options);

  Floats poses = read_array("poses");
  Floats roots = read_array("roots");
  const Floats ids = read_array("tracks");
  const std::vector<std::int64_t> tracks(ids.begin(), ids.end());
  const Floats sizes = read_array("sizes");
  const Floats times_s = read_array("times_s");
  for (std::size_t frame = 0, first = 0; frame < sizes.size(); ++frame) {
    const auto people = static_cast<std::size_t>(sizes[frame]);
    if (frame > 0 && frame == settings.count("reset_at")) smoother.reset();
    float* frame_poses = poses.data() + first * skeleton.joint_names.size() * 3;
    float* frame_roots = roots.empty() ? nullptr : roots.data() + first * 3;
    smoother.update(frame_poses, people, tracks.data() + first, times_s[frame], frame_roots);
    first += people;
  }
  write_array("poses", poses);
  write_array("roots", roots);
}

template <typename Values>
void append(Floats& all, const Values& values) {
  all.insert(all.end(), values.begin(), values.end());
}

// The rows of all frames are in one array, as for smooth(). A frame's error is printed, and the next frame follows.
void run_pipeline(const Settings& settings) {
  const LiftArguments given(settings);
  PipelineOptions options;
  options.smooth = !settings.has("no_smoothing");
  if (settings.has("height_m")) options.height_m = settings.number("height_m");
  options.min_score = given.input.min_score;
  options.max_misfit = given.input.max_misfit;
  options.has_scores = !settings.has("no_scores");
  options.point_stride = given.input.point_stride;
  options.person_stride = given.input.person_stride;
  Pipeline pipeline(settings.lifter(), given.layout, given.input.camera, options);

  const Floats points = read_array("points"), sizes = read_array("sizes"), times_s = read_array("times_s");
  const Floats all_ids = read_array("ids");
  const std::vector<std::int64_t> ids(all_ids.begin(), all_ids.end());
  const std::size_t person_floats = points.size() / std::max<std::size_t>(given.people, 1);
  std::map<std::string, Floats> outputs;
  for (std::size_t frame = 0, first = 0; frame < sizes.size(); ++frame) {
    const auto people = static_cast<std::size_t>(sizes[frame]);
    const float* rows = points.data() + first * person_floats;
    const Floats frame_points(rows, rows + people * person_floats);
    const std::int64_t* frame_ids = ids.empty() ? nullptr : ids.data() + first;
    const Side* sides = given.sides.empty() ? nullptr : given.sides.data() + first;
    if (frame > 0 && frame == settings.count("reset_at")) pipeline.reset();
    print_error([&] {
      const long allocations_before = allocations;
      const Tracked& result = frame_ids == nullptr && sides == nullptr
                                  ? pipeline.update(frame_points, times_s[frame])
                                  : pipeline.update(rows, people, times_s[frame], frame_ids, sides);
      const long allocated = allocations - allocations_before;
      outputs["allocations"].push_back(static_cast<float>(allocated));
      append(outputs["tracks"], result.tracks);
      append(outputs["poses"], result.poses);
      append(outputs["roots"], result.roots);
      append(outputs["valid"], result.valid);
      append(outputs["seen"], result.seen);
    });
    first += people;
  }
  for (const auto& [name, values] : outputs) write_array(name, values);
}

}  // namespace

int main(int argc, char** argv) try {
  const Settings settings(argc, argv);
  const std::map<std::string, void (*)(const Settings&)> commands{
      {"run", run},
#if !defined(_WIN32)
      {"run_in_child", run_in_child},
      {"fork_during_a_call", fork_during_a_call},
      {"run_with_no_new_threads", run_with_no_new_threads},
#endif
      {"use_after_a_move", use_after_a_move},
      {"overlap", overlap},
      {"lift", lift},
      {"lift_vector", lift_vector},
      {"enqueue_on_host", enqueue_on_host},
      {"load_camera", load_camera},
      {"smooth", smooth},
      {"pipeline", run_pipeline},
  };
  commands.at(settings.text("command"))(settings);
} catch (const graformer::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
