cmake_minimum_required(VERSION 3.18)
project(graformer VERSION 0.2.0 LANGUAGES CXX)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(GRAFORMER_FUSED AUTO CACHE STRING "The fused GPU kernel: ON, OFF, or AUTO for wherever cuda.h is found.")
option(GRAFORMER_TENSORRT "TensorRT 10.3 to 11. Set TENSORRT_ROOT if it is not installed system-wide." OFF)
option(GRAFORMER_LIBTORCH "TorchScript on the CPU. Add LibTorch to CMAKE_PREFIX_PATH." OFF)
option(GRAFORMER_WERROR "Treat warnings as errors." OFF)
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

function(graformer_compile_settings target)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PUBLIC cxx_std_17)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wconversion
                                           $<$<BOOL:${GRAFORMER_WERROR}>:-Werror>)
  # The first lets the library's functions be inlined into each other. The second keeps NaN, which marks what is
  # missing, in a project that builds with -ffast-math.
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-fast-math)
endfunction()

# Shared, so that an application links to none of the backends' libraries itself.
add_library(graformer SHARED
  src/bones.cpp src/bundle.cpp src/calibration.cpp src/camera.cpp src/fused_cpu.cpp src/geometry.cpp src/lens.cpp
  src/lifter.cpp src/processor.cpp src/request.cpp src/sha256.cpp src/smoother.cpp src/workers.cpp src/yaml.cpp)
add_library(graformer::graformer ALIAS graformer)
graformer_compile_settings(graformer)
set_target_properties(graformer PROPERTIES SOVERSION 1 INSTALL_RPATH_USE_LINK_PATH ON)
target_include_directories(graformer PUBLIC $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# Even in a debug build, where hashing a bundle would otherwise take seconds.
set_source_files_properties(src/sha256.cpp PROPERTIES COMPILE_OPTIONS -O2)

find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(graformer PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

# Each optional backend is compiled apart, with its own vendor's headers. This is what its row in backends.cpp opens.
set(open_fused nullptr)
set(open_tensorrt nullptr)
set(open_libtorch nullptr)

if(GRAFORMER_FUSED OR GRAFORMER_TENSORRT)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
  if(CUDA_INCLUDE_DIR)
    add_library(graformer_gpu OBJECT src/gpu.cpp src/gpu_kernel.cpp src/gpu_runner.cpp)
    graformer_compile_settings(graformer_gpu)
    target_include_directories(graformer_gpu SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
    target_sources(graformer PRIVATE $<TARGET_OBJECTS:graformer_gpu>)
    target_link_libraries(graformer PRIVATE ${CMAKE_DL_LIBS})
  elseif(GRAFORMER_FUSED STREQUAL "AUTO" AND NOT GRAFORMER_TENSORRT)
    message(STATUS "graformer: no cuda.h was found, so the GPU backend is off. To have it, set CUDA_INCLUDE_DIR.")
  else()
    message(FATAL_ERROR "graformer: the GPU backends need cuda.h. Set CUDA_INCLUDE_DIR to its folder.")
  endif()
endif()

if(GRAFORMER_FUSED AND CUDA_INCLUDE_DIR)
  target_sources(graformer_gpu PRIVATE src/fused.cpp)
  set(open_fused open_fused)
endif()

if(GRAFORMER_TENSORRT)
  find_path(TENSORRT_INCLUDE_DIR NvInfer.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include REQUIRED)
  find_library(TENSORRT_LIBRARY nvinfer HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib REQUIRED)
  find_library(TENSORRT_PARSER_LIBRARY nvonnxparser HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib REQUIRED)
  target_sources(graformer_gpu PRIVATE src/tensorrt.cpp)
  target_include_directories(graformer_gpu SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
  target_link_libraries(graformer PRIVATE ${TENSORRT_LIBRARY} ${TENSORRT_PARSER_LIBRARY})
  set(open_tensorrt open_tensorrt)
endif()

if(GRAFORMER_LIBTORCH)
  # Not find_package(Torch): for a CUDA build of torch that demands the CUDA toolkit, which this backend does not use.
  find_library(TORCH_LIBRARY torch_cpu HINTS ${CMAKE_PREFIX_PATH} ${Torch_DIR}/..
               PATH_SUFFIXES lib ../../lib REQUIRED)
  get_filename_component(torch_lib ${TORCH_LIBRARY} DIRECTORY)
  add_library(graformer_libtorch OBJECT src/libtorch.cpp)
  graformer_compile_settings(graformer_libtorch)
  target_compile_features(graformer_libtorch PRIVATE cxx_std_20)  # for LibTorch's headers; ours stay C++17
  target_include_directories(graformer_libtorch SYSTEM PRIVATE ${torch_lib}/../include
                                                               ${torch_lib}/../include/torch/csrc/api/include)
  target_sources(graformer PRIVATE $<TARGET_OBJECTS:graformer_libtorch>)
  target_link_libraries(graformer PRIVATE ${TORCH_LIBRARY} ${torch_lib}/libc10.so)
  set(open_libtorch open_libtorch)
endif()

# The table is compiled apart too, so that switching a backend on or off rebuilds little else.
add_library(graformer_backends OBJECT src/backends.cpp)
graformer_compile_settings(graformer_backends)
target_compile_definitions(graformer_backends PRIVATE
  GRAFORMER_OPEN_FUSED=${open_fused} GRAFORMER_OPEN_TENSORRT=${open_tensorrt} GRAFORMER_OPEN_LIBTORCH=${open_libtorch})
target_sources(graformer PRIVATE $<TARGET_OBJECTS:graformer_backends>)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/graformer)
write_basic_package_version_file(graformerConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS graformer EXPORT graformer)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT graformer FILE graformerConfig.cmake NAMESPACE graformer:: DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/graformerConfigVersion.cmake DESTINATION ${package})
