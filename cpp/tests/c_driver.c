/* Lets the Python tests call the C API, as exchange.hpp describes.   c_driver command=NAME SETTING=VALUE... */
#include <graformer/graformer.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kMaxValues = 1 << 18, kMaxPeople = 512 };

static char** words;

/* Null if it was not given. */
static const char* setting(const char* name) {
  const size_t letters = strlen(name);
  for (char** word = words; *word != NULL; ++word) {
    if (strncmp(*word, name, letters) == 0 && (*word)[letters] == '=') return *word + letters + 1;
  }
  return NULL;
}

static double number(const char* name) { return setting(name) != NULL ? atof(setting(name)) : 0; }

/* Gives how many values there were. */
static size_t read_array(const char* file_name, float* values) {
  FILE* file = fopen(file_name, "rb");
  if (file == NULL) return 0;
  const size_t count = fread(values, sizeof *values, kMaxValues, file);
  fclose(file);
  return count;
}

static void append_floats(const char* file_name, const float* values, size_t count) {
  FILE* file = fopen(file_name, "ab");
  if (count > 0) fwrite(values, sizeof *values, count, file);
  fclose(file);
}

static void append_flags(const char* file_name, const uint8_t* flags, size_t count) {
  static float values[kMaxValues];
  for (size_t n = 0; n < count; ++n) values[n] = flags[n];
  append_floats(file_name, values, count);
}

/* Prints the status of a failure, and its cause. */
static int report(graformer_status status) {
  if (status != GRAFORMER_OK) printf("%d %s\n", (int)status, graformer_last_error());
  return status == GRAFORMER_OK;
}

static graformer_lifter* lifter;
static graformer_camera* camera;
static graformer_pipeline* pipeline;

static void check(graformer_status status) {
  if (status == GRAFORMER_OK) return;
  fprintf(stderr, "%s\n", graformer_last_error());
  exit(2);
}

/* The lifter, and the camera if there is one. Gives the number of joints. */
static size_t load(void) {
  static float lens[kMaxValues];
  if (read_array("camera.in", lens) > 0) {
    const double matrix[9] = {lens[0], 0, lens[2], 0, lens[1], lens[3], 0, 0, 1};
    double distortion[8];
    for (size_t n = 0; n < 8; ++n) distortion[n] = lens[4 + n];
    check(graformer_camera_from_opencv(matrix, distortion, 8, 1920, 1080, &camera));
  }
  graformer_model model;
  check(graformer_lifter_load(setting("bundle"), setting("backend"), 2, &lifter));
  check(graformer_lifter_model(lifter, &model));
  if (setting("describe") != NULL) {
    printf("%s\n", model.description);
    for (size_t j = 0; j < model.joints; ++j) printf("%s %d\n", model.joint_names[j], (int)model.parents[j]);
  }
  return model.joints;
}

/* As the C++ driver's command of this name. */
static void run_pipeline(void) {
  static float points[kMaxValues], sizes[kMaxValues], times_s[kMaxValues], all_ids[kMaxValues], left[kMaxValues];
  const size_t joints = load();
  size_t points_each = 0;
  graformer_pipeline_options options = {0};
  options.point_stride = (size_t)number("point_stride");
  options.person_stride = (size_t)number("person_stride");
  options.height_m = number("height_m");
  options.min_score = (float)number("min_score");
  options.max_misfit = (float)number("max_misfit");
  options.no_scores = setting("no_scores") != NULL;
  options.no_smoothing = setting("no_smoothing") != NULL;
  check(graformer_pipeline_create(lifter, setting("layout"), camera, &options, &pipeline));
  check(graformer_lifter_points(lifter, setting("layout"), &points_each));
  graformer_lifter_destroy(lifter);
  graformer_camera_destroy(camera);
  lifter = NULL;
  camera = NULL;

  const size_t packed = points_each * (options.no_scores ? 2 : 3);
  const size_t person_floats = options.person_stride > 0 ? options.person_stride : packed;
  const size_t frames = read_array("sizes.in", sizes);
  const int has_ids = read_array("ids.in", all_ids) > 0;
  const int has_sides = read_array("left.in", left) > 0;
  read_array("points.in", points);
  read_array("times_s.in", times_s);
  for (size_t frame = 0, first = 0; frame < frames; first += (size_t)sizes[frame++]) {
    const size_t people = (size_t)sizes[frame];
    int64_t ids[kMaxPeople];
    graformer_side sides[kMaxPeople];
    for (size_t n = 0; n < people; ++n) {
      ids[n] = (int64_t)all_ids[first + n];
      sides[n] = left[first + n] != 0 ? GRAFORMER_SIDE_LEFT : GRAFORMER_SIDE_RIGHT;
    }
    if (frame > 0 && frame == (size_t)number("reset_at")) check(graformer_pipeline_reset(pipeline));
    graformer_tracked result;
    if (graformer_pipeline_update(pipeline, points + first * person_floats, people, times_s[frame],
                                  has_ids ? ids : NULL, has_sides ? sides : NULL, &result) != GRAFORMER_OK) {
      puts(graformer_last_error());
    }
    float tracks[kMaxPeople];
    for (size_t n = 0; n < result.people; ++n) tracks[n] = (float)result.tracks[n];
    append_floats("tracks.out", tracks, result.people);
    append_floats("poses.out", result.poses, result.people * joints * 3);
    append_floats("roots.out", result.roots, result.people * 3);
    append_flags("valid.out", result.valid, result.people);
    append_flags("seen.out", result.seen, result.people * joints);
  }
}

static void run(void) {
  static float inputs[kMaxValues], poses[kMaxValues];
  const size_t joints = load();
  const size_t batch = read_array("inputs.in", inputs) / (2 * joints);
  check(graformer_run(lifter, inputs, batch, poses));
  append_floats("poses.out", poses, batch * joints * 3);
}

/* Rows of x, y and score. */
static void lift(void) {
  static float rows[kMaxValues], poses[kMaxValues], roots[kMaxPeople * 3], misfit[kMaxPeople];
  static uint8_t valid[kMaxPeople], seen[kMaxValues];
  const size_t joints = load();
  const size_t people = (size_t)number("people");
  const graformer_details details = {roots, misfit, valid, seen};
  graformer_input input = {0};
  input.layout = setting("layout");
  input.camera = camera;
  input.scores = rows + 2;
  input.point_stride = 3;
  input.max_misfit = (float)number("max_misfit");
  if (setting("side") != NULL) input.side = *setting("side") == 'l' ? GRAFORMER_SIDE_LEFT : GRAFORMER_SIDE_RIGHT;
  read_array("rows.in", rows);
  check(graformer_lift(lifter, rows, people, &input, poses, &details));
  append_floats("poses.out", poses, people * joints * 3);
  append_floats("roots.out", roots, people * 3);
  append_floats("misfit.out", misfit, people);
  append_flags("valid.out", valid, people);
  append_flags("seen.out", seen, people * joints);
}

static void misuse(void) {
  static float memory[kMaxValues];
  const double matrix[9] = {900, 0, 960, 0, 900, 540, 0, 0, 1};
  const graformer_side no_side = 7;
  graformer_input input = {0};
  graformer_tracked result;
  graformer_lifter* other = (graformer_lifter*)memory;
  load();
  report(graformer_lifter_load(NULL, NULL, 0, &other));
  if (other != NULL) abort();
  report(graformer_lifter_load(setting("bundle"), NULL, 0, NULL));
  report(graformer_lifter_load(setting("bundle"), "cuda", 0, &other));
  report(graformer_lifter_load(setting("bundle"), NULL, (uint32_t)-1, &other));
  report(graformer_lifter_load(setting("bundle"), "tensorrt", 0, &other));
  report(graformer_camera_create(1920, -1, 0, &camera));
  report(graformer_camera_from_opencv(matrix, NULL, 5, 1920, 1080, &camera));
  report(graformer_camera_from_opencv(matrix, matrix, (size_t)-1, 1920, 1080, &camera));
  report(graformer_lift(NULL, memory, 1, &input, memory + 100, NULL));
  report(graformer_lift(lifter, memory, 1, &input, memory + 100, NULL));
  input.layout = "coco17";
  report(graformer_lift(lifter, memory, 1, &input, NULL, NULL));
  report(graformer_lift(lifter, memory, (size_t)-1, &input, memory + 100, NULL));
  report(graformer_lift(lifter, memory, 1, &input, memory + 33, NULL));
  report(graformer_enqueue_lift(lifter, memory, 1, &input, memory + 100, NULL));
  report(graformer_pipeline_update(NULL, memory, 1, 0, NULL, NULL, &result));
  check(graformer_pipeline_create(lifter, "coco17", NULL, NULL, &pipeline));
  report(graformer_pipeline_update(pipeline, memory, 1, 0, NULL, &no_side, &result));
  report(graformer_pipeline_update(pipeline, memory, 1, 0, NULL, NULL, NULL));
  check(graformer_pipeline_update(pipeline, NULL, 0, 0, NULL, NULL, &result));
}

/* The bundles or calibrations PREFIX0, PREFIX1 and so on. Each gives one line. */
static void load_many(void) {
  static float prefix[kMaxValues];
  read_array("prefix.in", prefix); /* its letters, since Windows would recode an argument */
  for (int n = 0; n < (int)number("count"); ++n) {
    char path[1024];
    size_t letters = 0;
    for (; prefix[letters] != 0; ++letters) path[letters] = (char)(int)prefix[letters];
    snprintf(path + letters, sizeof path - letters, "%d", n);
    const int loaded = setting("bundles") != NULL ? report(graformer_lifter_load(path, "fused-cpu", 1, &lifter))
                                                  : report(graformer_camera_load(path, NULL, &camera));
    if (loaded) puts("0");
    graformer_lifter_destroy(lifter);
    graformer_camera_destroy(camera);
    lifter = NULL;
    camera = NULL;
  }
}

int main(int argc, char** argv) {
  words = argv + (argc > 0);
  const char* command = setting("command");
  if (strcmp(command, "run") == 0) run();
  if (strcmp(command, "pipeline") == 0) run_pipeline();
  if (strcmp(command, "lift") == 0) lift();
  if (strcmp(command, "misuse") == 0) misuse();
  if (strcmp(command, "load_many") == 0) load_many();
  graformer_pipeline_destroy(pipeline);
  graformer_camera_destroy(camera);
  graformer_lifter_destroy(lifter);
  return 0;
}
