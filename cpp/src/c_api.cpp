// graformer.h, on top of graformer.hpp.
#include <algorithm>
#include <new>

#include "backends.hpp"
#include "files.hpp"
#include "graformer/graformer.h"
#include "messages.hpp"

struct graformer_camera {
  graformer::Camera camera;
};

struct graformer_lifter {
  explicit graformer_lifter(graformer::Lifter loaded)
      : lifter(std::move(loaded)),
        passed_over(graformer::joined(lifter.passed_over(), "\n")),
        parents(lifter.joints(), -1) {
    for (const std::string& name : lifter.joint_names()) joint_names.push_back(name.c_str());
    for (const auto& [joint, parent] : lifter.skeleton().bones) parents[joint] = static_cast<std::int32_t>(parent);
  }

  graformer::Lifter lifter;
  std::string passed_over;
  std::vector<std::int32_t> parents;
  std::vector<const char*> joint_names;
};

struct graformer_pipeline {
  graformer::Pipeline pipeline;
};

namespace graformer {
namespace {

// Not a string, so that it has room when memory has run out, and needs no destructor when a thread ends.
thread_local char last_error[2048];

graformer_status failed(graformer_status status, std::string_view cause) noexcept {
  const std::string_view kept = cut_to(cause, sizeof last_error - 1);
  *std::copy(kept.begin(), kept.end(), last_error) = '\0';
  return status;
}

template <typename Action>
graformer_status status_of(Action action) noexcept {
  try {
    action();
    return GRAFORMER_OK;
  } catch (const Unavailable& error) {
    return failed(GRAFORMER_UNAVAILABLE, error.what());
  } catch (const Error& error) {
    return failed(GRAFORMER_BAD_INPUT, error.what());
  } catch (const std::bad_alloc&) {
    return failed(GRAFORMER_OUT_OF_MEMORY, "there is not enough memory");
  } catch (const std::exception& error) {
    return failed(GRAFORMER_INTERNAL_ERROR, error.what());
  } catch (...) {
    return failed(GRAFORMER_INTERNAL_ERROR, "a backend failed, and gave no reason");
  }
}

template <typename Pointee>
Pointee* required(Pointee* pointer, const char* name) {
  if (pointer == nullptr) fail(name, " is a null pointer");
  return pointer;
}

// The handle is null after a failure.
template <typename Handle, typename Make>
graformer_status make_handle(Handle** handle, Make make) noexcept {
  return status_of([&] {
    *required(handle, "the place for the handle") = nullptr;
    *handle = new Handle{make()};
  });
}

Side side_of(graformer_side side) {
  if (side == GRAFORMER_SIDE_LEFT) return Side::Left;
  if (side == GRAFORMER_SIDE_RIGHT) return Side::Right;
  if (side != GRAFORMER_SIDE_UNKNOWN) {
    fail("a side is ", side, "; expected GRAFORMER_SIDE_LEFT or GRAFORMER_SIDE_RIGHT");
  }
  return Side::Unknown;
}

// An optional array of C's sides, as C++'s.
class Sides {
 public:
  Sides(const graformer_side* sides, std::size_t people) {
    check_arrays(people, {});
    for (std::size_t person = 0; sides != nullptr && person < people; ++person) {
      sides_.push_back(side_of(sides[person]));
    }
  }

  const Side* data() const { return sides_.empty() ? nullptr : sides_.data(); }

 private:
  std::vector<Side> sides_;
};

std::optional<Camera> camera_of(const graformer_camera* handle) {
  return handle != nullptr ? std::optional(handle->camera) : std::nullopt;
}

// The fields that an input and a pipeline's options share.
template <typename From, typename To>
void copy_settings(const From& from, To& to) {
  to.point_stride = from.point_stride;
  to.person_stride = from.person_stride;
  to.side = side_of(from.side);
  if (from.min_score != 0) to.min_score = from.min_score;
  if (from.max_misfit != 0) to.max_misfit = from.max_misfit;
}

Input input_of(const graformer_input& given, const Sides& sides) {
  Input input;
  copy_settings(given, input);
  input.layout = required(given.layout, "the layout");
  input.camera = camera_of(given.camera);
  input.scores = given.scores;
  input.sides = sides.data();
  return input;
}

PipelineOptions options_of(const graformer_pipeline_options* given) {
  PipelineOptions options;
  if (given == nullptr) return options;
  copy_settings(*given, options);
  options.has_scores = given->no_scores == 0;
  options.smooth = given->no_smoothing == 0;
  if (given->height_m != 0) options.height_m = given->height_m;
  return options;
}

void copy_details(const std::vector<Details>& people, std::size_t joints, const graformer_details& to) {
  for (std::size_t n = 0; n < people.size(); ++n) {
    if (to.roots != nullptr) std::copy_n(people[n].root.begin(), 3, to.roots + 3 * n);
    if (to.misfit != nullptr) to.misfit[n] = people[n].misfit;
    if (to.valid != nullptr) to.valid[n] = people[n].valid;
    for (std::size_t j = 0; to.seen != nullptr && j < joints; ++j) to.seen[n * joints + j] = people[n].seen[j];
  }
}

}  // namespace
}  // namespace graformer

using namespace graformer;

const char* graformer_last_error(void) { return last_error; }

graformer_status graformer_camera_create(double width, double height, double focal_px, graformer_camera** camera) {
  return make_handle(camera, [&] { return Camera(width, height, focal_px); });
}

graformer_status graformer_camera_from_opencv(const double matrix[9], const double* distortion, size_t coefficients,
                                              double width, double height, graformer_camera** camera) {
  return make_handle(camera, [&] {
    constexpr std::size_t kMostCoefficients = 14;
    if (coefficients > kMostCoefficients) {
      fail("distortion has ", coefficients, " coefficients; expected OpenCV's 4, 5 or 8");
    }
    if (coefficients > 0) required(distortion, "the distortion");
    std::array<double, 9> rows{};
    std::copy_n(required(matrix, "the camera matrix"), rows.size(), rows.begin());
    return Camera::from_opencv(rows, std::vector<double>(distortion, distortion + coefficients), width, height);
  });
}

graformer_status graformer_camera_load(const char* path, const char* name, graformer_camera** camera) {
  return make_handle(
      camera, [&] { return Camera::load(path_from_utf8(required(path, "the path")), name != nullptr ? name : ""); });
}

void graformer_camera_destroy(graformer_camera* camera) { delete camera; }

graformer_status graformer_lifter_load(const char* bundle, const char* backend, uint32_t threads,
                                       graformer_lifter** lifter) {
  return make_handle(lifter, [&] {
    const Backend wanted = backend != nullptr ? backend_named(backend) : Backend::Auto;
    return Lifter(path_from_utf8(required(bundle, "the bundle's path")), wanted, threads);
  });
}

void graformer_lifter_destroy(graformer_lifter* lifter) { delete lifter; }

graformer_status graformer_lifter_model(const graformer_lifter* lifter, graformer_model* model) {
  return status_of([&] {
    const graformer_lifter& held = *required(lifter, "the lifter");
    *required(model, "the model") = {held.lifter.description().c_str(), held.passed_over.c_str(), held.lifter.joints(),
                                     held.joint_names.data(), held.parents.data()};
  });
}

graformer_status graformer_lifter_points(const graformer_lifter* lifter, const char* layout, size_t* points) {
  return status_of([&] {
    const Input input{required(layout, "the layout")};
    *required(points, "the place for the count") = required(lifter, "the lifter")->lifter.points(input);
  });
}

graformer_status graformer_pipeline_create(const graformer_lifter* lifter, const char* layout,
                                           const graformer_camera* camera, const graformer_pipeline_options* options,
                                           graformer_pipeline** pipeline) {
  return make_handle(pipeline, [&] {
    const Lifter& model = required(lifter, "the lifter")->lifter;
    return Pipeline(model, required(layout, "the layout"), camera_of(camera), options_of(options));
  });
}

graformer_status graformer_pipeline_update(graformer_pipeline* pipeline, const float* points, size_t people,
                                           double time_s, const int64_t* ids, const graformer_side* sides,
                                           graformer_tracked* result) {
  return status_of([&] {
    *required(result, "the result") = {};
    Pipeline& live = required(pipeline, "the pipeline")->pipeline;
    const Tracked& frame = live.update(points, people, time_s, ids, Sides(sides, people).data());
    *result = {people,           frame.tracks.data(), frame.poses.data(), frame.roots.data(), frame.valid.data(),
               frame.seen.data()};
  });
}

graformer_status graformer_pipeline_reset(graformer_pipeline* pipeline) {
  return status_of([&] { required(pipeline, "the pipeline")->pipeline.reset(); });
}

void graformer_pipeline_destroy(graformer_pipeline* pipeline) { delete pipeline; }

graformer_status graformer_lift(graformer_lifter* lifter, const float* pixels, size_t people,
                                const graformer_input* input, float* poses, const graformer_details* details) {
  return status_of([&] {
    Lifter& model = required(lifter, "the lifter")->lifter;
    const Sides sides(required(input, "the input")->sides, people);
    std::vector<Details> per_person(details != nullptr ? people : 0);
    model.lift(pixels, people, input_of(*input, sides), poses, per_person.empty() ? nullptr : per_person.data());
    if (details != nullptr) copy_details(per_person, model.joints(), *details);
  });
}

graformer_status graformer_enqueue_lift(graformer_lifter* lifter, const float* device_pixels, size_t people,
                                        const graformer_input* input, float* device_poses, void* stream) {
  return status_of([&] {
    Lifter& model = required(lifter, "the lifter")->lifter;
    const Sides sides(required(input, "the input")->sides, people);
    model.enqueue_lift(device_pixels, people, input_of(*input, sides), device_poses, stream);
  });
}

graformer_status graformer_run(graformer_lifter* lifter, const float* inputs, size_t batch, float* poses) {
  return status_of([&] { required(lifter, "the lifter")->lifter.run(inputs, batch, poses); });
}
