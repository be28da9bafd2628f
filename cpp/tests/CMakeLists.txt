cmake_minimum_required(VERSION 3.18)
project(graformer_drivers LANGUAGES C CXX)

include(FetchContent)
FetchContent_Declare(graformer SOURCE_DIR ${PROJECT_SOURCE_DIR}/../.. SOURCE_SUBDIR cpp)
FetchContent_MakeAvailable(graformer)
find_package(Threads REQUIRED)

add_executable(driver driver.cpp)
target_link_libraries(driver PRIVATE graformer::graformer Threads::Threads)

add_executable(c_driver c_driver.c)
set_target_properties(c_driver PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(c_driver PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(c_driver PRIVATE graformer::graformer)

# This one also calls what the library hides, so it takes the library's objects.
if(TARGET graformer_gpu)
  add_executable(gpu_driver gpu_driver.cpp)
  target_compile_features(gpu_driver PRIVATE cxx_std_17)
  target_include_directories(gpu_driver PRIVATE ../include)
  target_include_directories(gpu_driver SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_link_libraries(gpu_driver PRIVATE graformer_core graformer_gpu graformer_backends Threads::Threads)
endif()

add_subdirectory(../example example)
