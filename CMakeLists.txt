cmake_minimum_required(VERSION 3.25)
project(mlx_like VERSION 0.1.0 LANGUAGES CXX)

option(MLX_LIKE_BUILD_CUDA "Build the CUDA plugin, if the toolkit is found" ON)
option(MLX_LIKE_BUILD_PYTHON "Build the Python module" OFF)
option(MLX_LIKE_BUILD_TESTS "Build the tests and the simulated backend" OFF)
# A compiler cache takes precompiled headers only if it is set up for them.
string(COMPARE EQUAL "${CMAKE_CXX_COMPILER_LAUNCHER}" "" has_no_cache)
option(MLX_LIKE_PRECOMPILE_HEADERS "Precompile the standard headers" ${has_no_cache})

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
else()
  include(cmake/Subproject.cmake)
endif()

list(PREPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# The core looks for its plugin in its own folder.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

# Contraction would make a fused result differ from the unfused one.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-ffp-contract=off;-fno-semantic-interposition>")

include(Dependencies)

add_subdirectory(mlx_like)
add_subdirectory(backend/cpu)
if(MLX_LIKE_BUILD_CUDA)
  add_subdirectory(backend/cuda)
endif()
if(MLX_LIKE_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(MLX_LIKE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(MLX_LIKE_PRECOMPILE_HEADERS)
  include(PrecompiledHeaders)
endif()

include(Install)
