find_package(Threads REQUIRED)

file(GLOB host_sources CONFIGURE_DEPENDS *.cpp)
set(gpu_sources ${host_sources})
list(FILTER gpu_sources INCLUDE REGEX "_gpu_test\\.cpp$")
list(FILTER host_sources EXCLUDE REGEX "_gpu_test\\.cpp$")

# test_cuda_host runs anywhere. Where there is no GPU, test_cuda_gpu says why and exits with 77.
add_executable(test_cuda_host ${host_sources})
add_executable(test_cuda_gpu ${gpu_sources} support/require_gpu.cpp)
# It configures Catch2 before it includes it.
set_source_files_properties(support/require_gpu.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
foreach(program test_cuda_host test_cuda_gpu)
  target_link_libraries(${program} PRIVATE test_main mlx_like_cuda Threads::Threads)
endforeach()
