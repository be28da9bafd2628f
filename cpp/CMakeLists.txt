cmake_minimum_required(VERSION 3.18)
project(graformer VERSION 0.1.0 LANGUAGES CXX)
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

option(GRAFORMER_FUSED "The fused kernel. Building needs cuda.h; running needs only the driver." ON)
option(GRAFORMER_TENSORRT "TensorRT 10.3 to 11. Set TENSORRT_ROOT if it is not installed system-wide." OFF)
option(GRAFORMER_LIBTORCH "TorchScript on the CPU. Add LibTorch to CMAKE_PREFIX_PATH." OFF)
option(GRAFORMER_WERROR "Treat warnings as errors." OFF)
if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Shared, so that an application links to none of the backends' libraries itself.
add_library(graformer SHARED src/bundle.cpp src/camera.cpp src/lifter.cpp src/sha256.cpp)
add_library(graformer::graformer ALIAS graformer)
set_target_properties(graformer PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(graformer PUBLIC cxx_std_17)
target_compile_options(graformer PRIVATE -Wall -Wextra -Wpedantic -Wconversion $<$<BOOL:${GRAFORMER_WERROR}>:-Werror>)
target_include_directories(graformer PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                            $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(graformer PRIVATE nlohmann_json::nlohmann_json Threads::Threads)

if(GRAFORMER_FUSED OR GRAFORMER_TENSORRT)
  find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include REQUIRED)
  target_include_directories(graformer SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_sources(graformer PRIVATE src/gpu.cpp)
  target_link_libraries(graformer PRIVATE ${CMAKE_DL_LIBS})
endif()

if(GRAFORMER_TENSORRT)
  find_path(TENSORRT_INCLUDE_DIR NvInfer.h HINTS ${TENSORRT_ROOT} PATH_SUFFIXES include REQUIRED)
  find_library(TENSORRT_LIBRARY nvinfer HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib REQUIRED)
  find_library(TENSORRT_PARSER_LIBRARY nvonnxparser HINTS ${TENSORRT_ROOT} PATH_SUFFIXES lib REQUIRED)
  target_include_directories(graformer SYSTEM PRIVATE ${TENSORRT_INCLUDE_DIR})
  target_link_libraries(graformer PRIVATE ${TENSORRT_LIBRARY} ${TENSORRT_PARSER_LIBRARY})
endif()

if(GRAFORMER_LIBTORCH)
  # Not find_package(Torch): for a CUDA build of torch that demands the CUDA toolkit, which this backend does not use.
  find_library(TORCH_LIBRARY torch_cpu HINTS ${CMAKE_PREFIX_PATH} ${Torch_DIR}/..
               PATH_SUFFIXES lib ../../lib REQUIRED)
  get_filename_component(torch_lib ${TORCH_LIBRARY} DIRECTORY)
  target_include_directories(graformer SYSTEM PRIVATE ${torch_lib}/../include
                                                      ${torch_lib}/../include/torch/csrc/api/include)
  target_link_libraries(graformer PRIVATE ${TORCH_LIBRARY} ${torch_lib}/libc10.so)
  target_compile_features(graformer PRIVATE cxx_std_20)  # for LibTorch's headers; ours stays C++17
endif()

foreach(backend FUSED TENSORRT LIBTORCH)
  if(GRAFORMER_${backend})
    string(TOLOWER ${backend} name)
    target_sources(graformer PRIVATE src/${name}.cpp)
    target_compile_definitions(graformer PRIVATE GRAFORMER_${backend})
  endif()
endforeach()

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/graformer)
write_basic_package_version_file(graformerConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS graformer EXPORT graformer)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT graformer FILE graformerConfig.cmake NAMESPACE graformer:: DESTINATION ${package})
install(FILES ${PROJECT_BINARY_DIR}/graformerConfigVersion.cmake DESTINATION ${package})
