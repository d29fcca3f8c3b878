# The headers that generated kernels include. NVRTC gets them from memory.
file(GLOB_RECURSE kernel_headers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/backend/cuda/kernels/*.cuh ${PROJECT_SOURCE_DIR}/backend/cuda/kernels/*.h
     ${PROJECT_SOURCE_DIR}/mlx_like/base/scalar_*.h)
embed_files(mlx_like_cuda kKernelHeaders ${kernel_headers} mlx_like/base/numeric_types.h
            mlx_like/base/elementwise.def)

# xxHash names the disk cache's entries. Only its header is used.
find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  download_dependency(
    xxhash libxxhash-dev
    URL https://github.com/Cyan4973/xxHash/archive/v0.8.2.tar.gz
    URL_HASH SHA256=baee0c6afd4f03165de7a4e67988d16f0f2b257b51d0e3cb91909302a26a79c4)
  set(XXHASH_INCLUDE_DIR ${xxhash_SOURCE_DIR})
endif()
target_include_directories(mlx_like_cuda SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
