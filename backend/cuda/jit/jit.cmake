# The headers that generated kernels include. NVRTC gets them from memory.
file(GLOB kernel_headers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/backend/cuda/kernels/*.cuh ${PROJECT_SOURCE_DIR}/backend/cuda/kernels/*.h
     ${PROJECT_SOURCE_DIR}/mlx_like/base/scalar_*.h)
embed_files(mlx_like_cuda kKernelHeaders ${kernel_headers} mlx_like/base/numeric_types.h
            mlx_like/base/elementwise.def)

# xxHash names the disk cache's entries. Only its header is used.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(XXHASH_INCLUDE_DIR)
  target_include_directories(mlx_like_cuda SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
else()
  include(FetchContent)
  FetchContent_Declare(xxhash GIT_REPOSITORY https://github.com/Cyan4973/xxHash.git GIT_TAG v0.8.2
                       GIT_SHALLOW ON)
  FetchContent_MakeAvailable(xxhash)
  target_include_directories(mlx_like_cuda SYSTEM PRIVATE ${xxhash_SOURCE_DIR})
endif()
