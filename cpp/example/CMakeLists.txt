cmake_minimum_required(VERSION 3.18)
project(lift_example LANGUAGES CXX)

find_package(graformer REQUIRED)
add_executable(lift_example main.cpp)
target_link_libraries(lift_example PRIVATE graformer::graformer)
