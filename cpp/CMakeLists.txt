cmake_minimum_required(VERSION 3.18)
project(graformer VERSION 0.3.0 LANGUAGES CXX)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(GRAFORMER_FUSED AUTO CACHE STRING "The fused GPU kernel: ON, OFF, or AUTO for wherever cuda.h is found.")
set(GRAFORMER_YAML AUTO CACHE STRING "Calibrations in YAML: ON, OFF, or AUTO for wherever yaml-cpp is found.")
option(GRAFORMER_TENSORRT "TensorRT 10.3 to 11. Set TENSORRT_ROOT if it is not installed system-wide." OFF)
option(GRAFORMER_LIBTORCH "TorchScript on the CPU. Add LibTorch to CMAKE_PREFIX_PATH." OFF)
option(GRAFORMER_WERROR "Treat warnings as errors." OFF)
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Fast math is turned off to keep NaN, which marks what is missing, in a project that has it on. Contraction is off so
# that the tracker's costs round as Python's do.
if(MSVC)
  set(compile_options /W3 /EHsc /utf-8 /fp:precise /D_CRT_SECURE_NO_WARNINGS $<$<BOOL:${GRAFORMER_WERROR}>:/WX>)
else()
  set(compile_options -Wall -Wextra -Wpedantic -Wconversion -fno-fast-math -ffp-contract=off
                      $<$<BOOL:${GRAFORMER_WERROR}>:-Werror>)
  # Even in a debug build, where hashing a bundle would otherwise take seconds.
  set_source_files_properties(src/sha256.cpp PROPERTIES COMPILE_OPTIONS -O2)
endif()

# Shared, so that an application links to none of the backends' libraries itself.
add_library(graformer SHARED)
add_library(graformer::graformer ALIAS graformer)
set_target_properties(graformer PROPERTIES SOVERSION 2 INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(graformer INTERFACE cxx_std_17)
target_include_directories(graformer INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                               $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
if(NOT WIN32)
  target_link_options(graformer PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/exports.map)
endif()

# Each part is compiled apart, with its own vendor's headers, so switching one on or off rebuilds little else.
function(graformer_part part)
  add_library(${part} OBJECT ${ARGN})
  set_target_properties(${part} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden
                                           VISIBILITY_INLINES_HIDDEN ON)
  target_compile_features(${part} PRIVATE cxx_std_17)
  target_compile_options(${part} PRIVATE ${compile_options})
  target_compile_definitions(${part} PRIVATE GRAFORMER_BUILDING)
  target_include_directories(${part} PRIVATE include)
  target_sources(graformer PRIVATE $<TARGET_OBJECTS:${part}>)
endfunction()

graformer_part(graformer_core
  src/bundle.cpp src/c_api.cpp src/calibration.cpp src/camera.cpp src/document.cpp src/entry_point.cpp
  src/fused_cpu.cpp src/lift_code.cpp src/lift_probes.cpp src/lifter.cpp src/machine_code.cpp src/messages.cpp
  src/pipeline.cpp src/processor.cpp src/request.cpp src/sha256.cpp src/smoother.cpp src/thread_pool.cpp
  src/tracker.cpp src/system_$<IF:$<BOOL:${WIN32}>,windows,linux>.cpp)

if(NOT TARGET nlohmann_json::nlohmann_json)  # a parent project may have fetched it
  find_package(nlohmann_json 3.9 REQUIRED)
endif()
find_package(Threads REQUIRED)
target_link_libraries(graformer_core PRIVATE nlohmann_json::nlohmann_json)
target_link_libraries(graformer PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

if(GRAFORMER_YAML AND NOT TARGET yaml-cpp::yaml-cpp AND NOT TARGET yaml-cpp)
  find_package(yaml-cpp CONFIG QUIET)
endif()
if(GRAFORMER_YAML AND (TARGET yaml-cpp::yaml-cpp OR TARGET yaml-cpp))
  set(yaml $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)  # its name before 0.8 is the second
  target_compile_definitions(graformer_core PRIVATE GRAFORMER_YAML)
  target_link_libraries(graformer_core PRIVATE ${yaml})
  target_link_libraries(graformer PRIVATE ${yaml})
elseif(GRAFORMER_YAML STREQUAL "AUTO")
  message(STATUS "graformer: no yaml-cpp was found, so calibrations are read only from JSON.")
elseif(GRAFORMER_YAML)
  message(FATAL_ERROR "graformer: reading YAML needs yaml-cpp. Install it, or add it to CMAKE_PREFIX_PATH.")
endif()

# What each optional backend's row in backends.cpp opens.
set(open_fused nullptr)
set(open_tensorrt nullptr)
set(open_libtorch nullptr)

if(GRAFORMER_FUSED OR GRAFORMER_TENSORRT)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
  if(CUDA_INCLUDE_DIR)
    graformer_part(graformer_gpu src/gpu.cpp src/gpu_kernel.cpp src/gpu_runner.cpp)
    target_include_directories(graformer_gpu SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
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
  graformer_part(graformer_libtorch src/libtorch.cpp)
  target_compile_features(graformer_libtorch PRIVATE cxx_std_20)  # for LibTorch's headers; ours stay C++17
  target_include_directories(graformer_libtorch SYSTEM PRIVATE ${torch_lib}/../include
                                                               ${torch_lib}/../include/torch/csrc/api/include)
  target_link_libraries(graformer PRIVATE ${TORCH_LIBRARY} ${torch_lib}/libc10.so)
  set(open_libtorch open_libtorch)
endif()

graformer_part(graformer_backends src/backends.cpp)
target_compile_definitions(graformer_backends PRIVATE
  GRAFORMER_OPEN_FUSED=${open_fused} GRAFORMER_OPEN_TENSORRT=${open_tensorrt} GRAFORMER_OPEN_LIBTORCH=${open_libtorch})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/graformer)
write_basic_package_version_file(graformerConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS graformer EXPORT graformer)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT graformer FILE graformerConfig.cmake NAMESPACE graformer:: DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/graformerConfigVersion.cmake DESTINATION ${package})
