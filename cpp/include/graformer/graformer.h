/* GraFormer in C, and in any language that calls C: load a bundle made by `gfdeploy compile`, and lift 2D joints to 3D.
 *
 * A function that can fail returns a status, and no exception leaves it. Text and paths are UTF-8. In every struct,
 * zeros are the defaults. Poses are (people, joints, 3): metres in the camera's axes (x right, y down, z away), with
 * the root at the origin. A handle may be destroyed before those that were made from it, and destroying null is fine.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t graformer_status;
enum {
  GRAFORMER_OK = 0,
  GRAFORMER_BAD_INPUT = 1,   /* an argument, or a file that one names, cannot be used */
  GRAFORMER_UNAVAILABLE = 2, /* this machine, build or bundle cannot do it */
  GRAFORMER_OUT_OF_MEMORY = 3,
  GRAFORMER_INTERNAL_ERROR = 4
};

/* The cause of this thread's last failure, in one line. It stays until the thread's next failure. */
GRAFORMER_API const char* graformer_last_error(void);

typedef int32_t graformer_side;
enum { GRAFORMER_SIDE_UNKNOWN = 0, GRAFORMER_SIDE_LEFT = 1, GRAFORMER_SIDE_RIGHT = 2 };

/* ---- A pinhole camera with OpenCV's lens distortion ---- */

typedef struct graformer_camera graformer_camera;

/* An ideal camera whose axis meets the image's centre. A `focal_px` of 0 is unknown. */
GRAFORMER_API graformer_status graformer_camera_create(double width, double height, double focal_px,
                                                       graformer_camera** camera);

/* From cv::calibrateCamera's matrix, row by row, and its 0, 4, 5 or 8 distortion coefficients. */
GRAFORMER_API graformer_status graformer_camera_from_opencv(const double matrix[9], const double* distortion,
                                                            size_t coefficients, double width, double height,
                                                            graformer_camera** camera);

/* From a calibration file in JSON or YAML. `name` picks one of several cameras, and may be null. */
GRAFORMER_API graformer_status graformer_camera_load(const char* path, const char* name, graformer_camera** camera);

GRAFORMER_API void graformer_camera_destroy(graformer_camera* camera);

/* ---- A model on one backend. Several threads may call it, and take turns. ---- */

typedef struct graformer_lifter graformer_lifter;

/*   backend  "fused", "tensorrt", "fused-cpu" or "libtorch"; "auto" or null takes the first that passes its probes
 *   threads  that share a large batch on the CPU; with 0, one for each core that the process may use */
GRAFORMER_API graformer_status graformer_lifter_load(const char* bundle, const char* backend, uint32_t threads,
                                                     graformer_lifter** lifter);

GRAFORMER_API void graformer_lifter_destroy(graformer_lifter* lifter);

/* Its pointers stay until the lifter is destroyed. */
typedef struct graformer_model {
  const char* description; /* what runs, such as "fused-cpu fp16 (16-bit integer, AVX2)" */
  const char* passed_over; /* a line for each backend that was tried first, with why it cannot run */
  size_t joints;
  const char* const* joint_names;
  const int32_t* parents; /* each joint's, at the other end of its bone; -1 for the root, which is joint 0 */
} graformer_model;

GRAFORMER_API graformer_status graformer_lifter_model(const graformer_lifter* lifter, graformer_model* model);

/* How many points each person has in a layout. */
GRAFORMER_API graformer_status graformer_lifter_points(const graformer_lifter* lifter, const char* layout,
                                                       size_t* points);

/* ---- A live loop in one handle: a detector's rows and a time in, tracked and smoothed poses out ----
 * Make one for each video. One thread may use it at a time. */

typedef struct graformer_pipeline graformer_pipeline;

typedef struct graformer_pipeline_options {
  size_t point_stride;  /* floats from one point to the next; 0 is packed */
  size_t person_stride; /* floats from one person to the next; 0 is packed */
  double height_m;      /* that every body is given */
  float min_score;      /* a point scored below this is missing; with 0, weak points are used where they are likely */
  float max_misfit;     /* the largest reprojection error, as a fraction of the person's size; 0 is 0.15 */
  graformer_side side;  /* hands need it, here or in each update */
  uint8_t no_scores;    /* if set, a point is x and y, and not x, y and score */
  uint8_t no_smoothing;
} graformer_pipeline_options;

/* One frame's people, in the order of the detector's rows. The arrays stay until the pipeline's next call. */
typedef struct graformer_tracked {
  size_t people;
  const int64_t* tracks; /* (people), the same from frame to frame; -1 for a row with no points */
  const float* poses;    /* (people, joints, 3); NaN where not valid */
  const float* roots;    /* (people, 3), in the camera's frame; NaN with no camera */
  const uint8_t* valid;  /* (people), whether there is a pose */
  const uint8_t* seen;   /* (people, joints), whether each joint was observed */
} graformer_tracked;

/* `layout` is the points' order, such as "coco17". `camera` and `options` may be null. */
GRAFORMER_API graformer_status graformer_pipeline_create(const graformer_lifter* lifter, const char* layout,
                                                         const graformer_camera* camera,
                                                         const graformer_pipeline_options* options,
                                                         graformer_pipeline** pipeline);

/* Takes one frame, which may hold nobody. A failure changes no track, and gives a result with no people.
 *   points  (people, points, 3): x and y in pixels, and a score from 0 to 1
 *   time_s  the frame's time; if it goes back, smoothing starts again
 *   ids     null, or (people) from your own tracker; one that is negative or repeated is tracked here
 *   sides   null, or (people) for hands, in place of the options' side */
GRAFORMER_API graformer_status graformer_pipeline_update(graformer_pipeline* pipeline, const float* points,
                                                         size_t people, double time_s, const int64_t* ids,
                                                         const graformer_side* sides, graformer_tracked* result);

/* Forgets every track, and numbers them from 0 again. */
GRAFORMER_API graformer_status graformer_pipeline_reset(graformer_pipeline* pipeline);

GRAFORMER_API void graformer_pipeline_destroy(graformer_pipeline* pipeline);

/* ---- Lifting with no tracks. No output may overlap an input. ---- */

typedef struct graformer_input {
  const char* layout;
  const graformer_camera* camera; /* with none, each person is taken to be on the camera's axis */
  const float* scores;            /* null, or (people, points); for rows of x, y and score, pixels + 2 */
  const graformer_side* sides;    /* null, or (people) on the host, in place of `side` */
  size_t point_stride;            /* in both the pixels and the scores; for rows of x, y and score, 3 */
  size_t person_stride;           /* this and the rest are as in graformer_pipeline_options */
  float min_score;
  float max_misfit;
  graformer_side side;
} graformer_input;

/* Room for what lifting finds out, beside the poses. Any may be null. */
typedef struct graformer_details {
  float* roots;   /* (people, 3) */
  float* misfit;  /* (people), the reprojection error as a fraction of the person's size */
  uint8_t* valid; /* (people) */
  uint8_t* seen;  /* (people, joints) */
} graformer_details;

/* Pixels (people, points, 2) on the host. A person who cannot be lifted comes back as NaN. `details` may be null. */
GRAFORMER_API graformer_status graformer_lift(graformer_lifter* lifter, const float* pixels, size_t people,
                                              const graformer_input* input, float* poses,
                                              const graformer_details* details);

/* The same on device memory, which the scores are in too. It is queued on your cudaStream_t or CUstream, and nothing
 * waits. The lifter must outlive that work. */
GRAFORMER_API graformer_status graformer_enqueue_lift(graformer_lifter* lifter, const float* device_pixels,
                                                      size_t people, const graformer_input* input, float* device_poses,
                                                      void* stream);

/* The bare network on the host: normalised joints (batch, joints, 2) to poses. */
GRAFORMER_API graformer_status graformer_run(graformer_lifter* lifter, const float* inputs, size_t batch, float* poses);

#ifdef __cplusplus
}
#endif
