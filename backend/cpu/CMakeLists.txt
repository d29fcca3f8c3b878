include(LocateOpenBLAS)

# These are a library of their own only so that they can have their own options.
add_library(mlx_like_cpu_loops OBJECT loops/baseline.cpp loops/loops.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(mlx_like_cpu_loops PRIVATE loops/avx2.cpp loops/avx512.cpp loops/f16c.cpp)
endif()
target_include_directories(mlx_like_cpu_loops PRIVATE ${PROJECT_SOURCE_DIR})
# No result changes, but with errno and traps to preserve, a loop with a choice in it stays scalar.
target_compile_options(mlx_like_cpu_loops PRIVATE $<$<NOT:$<CONFIG:Sanitize>>:-O3>
                                                  -fno-math-errno -fno-trapping-math)

file(GLOB sources CONFIGURE_DEPENDS *.cpp fused/*.cpp libraries/*.cpp mpi/*.cpp routines/*.cpp
                                    threads/*.cpp)
target_sources(mlx_like PRIVATE $<TARGET_OBJECTS:mlx_like_cpu_loops> ${sources})
set_source_files_properties(libraries/openblas.cpp TARGET_DIRECTORY mlx_like PROPERTIES
  COMPILE_DEFINITIONS
  "MLX_LIKE_OPENBLAS_PATH=\"$<$<BOOL:${MLX_LIKE_OPENBLAS}>:${MLX_LIKE_OPENBLAS}>\"")
# Otherwise each complex product checks its result for NaN, and may call the runtime library.
set_source_files_properties(routines/fourier.cpp TARGET_DIRECTORY mlx_like PROPERTIES
  COMPILE_OPTIONS "-isystem${KISSFFT_INCLUDE_DIR};$<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range>")
