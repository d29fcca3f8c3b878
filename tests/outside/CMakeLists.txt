# A user's project: it sees only the installed package.
cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

find_package(mlx_like 0.1 REQUIRED)
add_executable(outside main.cpp)
target_link_libraries(outside PRIVATE mlx_like::mlx_like)

add_executable(run_exported run_exported.cpp)
target_link_libraries(run_exported PRIVATE mlx_like::mlx_like)

add_library(stale_plugin MODULE stale_plugin.cpp)
target_link_libraries(stale_plugin PRIVATE mlx_like::mlx_like)
