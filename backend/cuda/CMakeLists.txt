find_package(CUDAToolkit 13.0 QUIET)
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_VERSION_MAJOR EQUAL 13
   OR NOT EXISTS "${CUDAToolkit_NVCC_EXECUTABLE}")
  message(STATUS "No CUDA 13 toolkit was found, so this build is for the CPU only. "
                 "Set CUDAToolkit_ROOT to name one.")
  return()
endif()
message(STATUS "Building the CUDA plugin with CUDA ${CUDAToolkit_VERSION}")

include(Embed)
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/libraries/cudnn/[^/]*$")
add_library(mlx_like_cuda SHARED ${sources})
add_library(mlx_like::cuda ALIAS mlx_like_cuda)

# Only the toolkit's headers are used: its libraries, and the driver, are opened at run time.
target_include_directories(mlx_like_cuda SYSTEM
                           PUBLIC "$<BUILD_INTERFACE:${CUDAToolkit_INCLUDE_DIRS}>")
target_link_libraries(mlx_like_cuda PUBLIC mlx_like PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(mlx_like_cuda PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(mlx_like_cuda PROPERTIES INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON
                                               EXPORT_NAME cuda)

# Nothing links the plugin, yet building one program of a parent project must build it too.
if(NOT PROJECT_IS_TOP_LEVEL)
  add_library(mlx_like_needs_plugin INTERFACE)
  add_dependencies(mlx_like_needs_plugin mlx_like_cuda)
  set(is_other "$<NOT:$<STREQUAL:$<TARGET_PROPERTY:NAME>,mlx_like_cuda>>")
  target_link_libraries(mlx_like INTERFACE
                        "$<BUILD_INTERFACE:$<${is_other}:mlx_like_needs_plugin>>")
endif()

# Machine code serves its whole major version, so no card of today needs the driver to compile PTX,
# which only a driver as new as the toolkit can. The newest PTX is for later cards, and the oldest
# for CUDA_FORCE_PTX_JIT.
set(event_targets -gencode=arch=compute_80,code=[sm_80,compute_80]
                  -gencode=arch=compute_90,code=sm_90 -gencode=arch=compute_100,code=sm_100
                  -gencode=arch=compute_110,code=sm_110
                  -gencode=arch=compute_120,code=[sm_120,compute_120])
set(event_source ${CMAKE_CURRENT_SOURCE_DIR}/sync/event_kernels.cu)
set(event_fatbin ${CMAKE_CURRENT_BINARY_DIR}/event_kernels.fatbin)
add_custom_command(
  OUTPUT ${event_fatbin}
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --fatbin -std=c++20 ${event_targets}
          -o ${event_fatbin} ${event_source}
  DEPENDS ${event_source}
  COMMENT "Compiling the event kernels"
  VERBATIM)
embed_files(mlx_like_cuda kEventFatbin ${event_fatbin})

include(jit/jit.cmake)
include(libraries/cudnn/cudnn.cmake)
add_cudnn(mlx_like_cuda)
