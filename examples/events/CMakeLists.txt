# A CUDA program that uses the plugin's events and partitions, and no array. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(events LANGUAGES CXX)

find_package(mlx_like 0.1 REQUIRED COMPONENTS cuda)

# The kernel is for the nvcc of the toolkit that was just found, which need not be on the PATH.
set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "")
set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "")
enable_language(CUDA)

add_library(kernel STATIC kernel.cu)
add_executable(events events.cpp)
target_link_libraries(events PRIVATE kernel mlx_like::cuda)
