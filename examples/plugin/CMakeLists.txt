# A backend plugin, and a program with a primitive of its own. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(plugin LANGUAGES CXX)

find_package(mlx_like 0.1 REQUIRED)

add_library(toy_backend MODULE toy_backend.cpp)
target_link_libraries(toy_backend PRIVATE mlx_like::mlx_like)

add_executable(polar polar.cpp)
target_link_libraries(polar PRIVATE mlx_like::mlx_like)
