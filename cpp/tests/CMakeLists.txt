cmake_minimum_required(VERSION 3.18)
project(graformer_driver LANGUAGES CXX)

add_subdirectory(../example example)
find_package(graformer REQUIRED)
find_package(Threads REQUIRED)
add_executable(driver driver.cpp)
target_link_libraries(driver PRIVATE graformer::graformer Threads::Threads)

if(CUDA_INCLUDE_DIR)
  add_executable(gpu_driver gpu_driver.cpp)
  target_include_directories(gpu_driver SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
  target_link_libraries(gpu_driver PRIVATE graformer::graformer Threads::Threads)
endif()
