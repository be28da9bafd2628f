cmake_minimum_required(VERSION 3.18)
project(graformer_driver LANGUAGES CXX)

add_subdirectory(../example example)
find_package(graformer REQUIRED)
find_package(Threads REQUIRED)
add_executable(driver driver.cpp)
target_link_libraries(driver PRIVATE graformer::graformer Threads::Threads)
