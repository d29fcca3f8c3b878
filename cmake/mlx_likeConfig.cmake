# find_package(mlx_like) gives mlx_like::mlx_like, which needs nothing of CUDA's to build against.
# With COMPONENTS cuda, it also finds the toolkit's headers for mlx_like::cuda.
include("${CMAKE_CURRENT_LIST_DIR}/mlx_likeTargets.cmake")

foreach(_mlx_like_component IN LISTS mlx_like_FIND_COMPONENTS)
  set(_mlx_like_problem "")
  if(NOT _mlx_like_component STREQUAL "cuda")
    set(_mlx_like_problem "There is no component '${_mlx_like_component}'. The only one is 'cuda'.")
  elseif(NOT TARGET mlx_like::cuda)
    set(_mlx_like_problem
        "This mlx_like has no CUDA plugin. Build it again where the CUDA 13 toolkit is installed.")
  else()
    find_package(CUDAToolkit 13.0 QUIET)
    if(CUDAToolkit_FOUND)
      set_property(TARGET mlx_like::cuda APPEND PROPERTY INTERFACE_INCLUDE_DIRECTORIES
                                                         ${CUDAToolkit_INCLUDE_DIRS})
    else()
      set(_mlx_like_problem
          "mlx_like::cuda needs the CUDA 13 toolkit's headers. Set CUDAToolkit_ROOT to name it.")
    endif()
  endif()

  set(mlx_like_${_mlx_like_component}_FOUND TRUE)
  if(_mlx_like_problem)
    set(mlx_like_${_mlx_like_component}_FOUND FALSE)
    if(mlx_like_FIND_REQUIRED_${_mlx_like_component})
      set(mlx_like_FOUND FALSE)
      set(mlx_like_NOT_FOUND_MESSAGE "${_mlx_like_problem}")
    endif()
  endif()
endforeach()
unset(_mlx_like_problem)
