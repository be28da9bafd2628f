cmake_minimum_required(VERSION 3.18)
project(lift_example LANGUAGES CXX)

if(NOT TARGET graformer::graformer)  # as it is in a project that fetched it
  find_package(graformer REQUIRED)
endif()
add_executable(lift_example main.cpp)
target_link_libraries(lift_example PRIVATE graformer::graformer)

# This one calls the CUDA driver itself.
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_library(CUDA_DRIVER_LIBRARY NAMES cuda libcuda.so.1 HINTS ENV LD_LIBRARY_PATH)
if(CUDA_INCLUDE_DIR AND CUDA_DRIVER_LIBRARY)
  add_executable(stream_example stream.cpp)
  target_include_directories(stream_example SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_link_libraries(stream_example PRIVATE graformer::graformer ${CUDA_DRIVER_LIBRARY})
endif()
