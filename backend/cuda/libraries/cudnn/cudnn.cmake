# cuDNN's headers come from the system or from pip, as do those of its C++ front end, which
# describes attention to it. Whatever is not found is left to the plugin's own, slower kernels.
function(add_cudnn target)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_FOUND)
    execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                    OUTPUT_VARIABLE packages)
  endif()
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h
            HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ${CUDAToolkit_INCLUDE_DIRS} PATHS ${packages}
            PATH_SUFFIXES include nvidia/cudnn/include)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${packages} PATH_SUFFIXES include)

  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_sources(${target} PRIVATE ${folder}/absent.cpp)
  if(NOT CUDNN_INCLUDE_DIR)
    message(STATUS "cuDNN 9 was not found, so convolutions and long attention will be slower. "
                   "Set CUDNN_ROOT to name it.")
    return()
  endif()
  set(sources ${folder}/api.cpp ${folder}/convolution_plan.cpp ${folder}/session.cpp)
  target_sources(${target} PRIVATE ${sources})
  set_property(SOURCE ${folder}/absent.cpp PROPERTY COMPILE_DEFINITIONS MLX_LIKE_HAS_CUDNN)
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS -isystem${CUDNN_INCLUDE_DIR})

  if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    message(STATUS "cuDNN's front end was not found, so long attention will be slower. "
                   "Install it with: pip install nvidia-cudnn-frontend==1.26.0")
    return()
  endif()
  target_sources(${target} PRIVATE ${folder}/attention_plan.cpp)
  set_property(SOURCE ${folder}/absent.cpp APPEND PROPERTY COMPILE_DEFINITIONS
               MLX_LIKE_HAS_CUDNN_FRONTEND)
  # Optimising the front end takes minutes. Hidden, it cannot be mixed with another library's copy.
  set_property(SOURCE ${folder}/attention_plan.cpp PROPERTY COMPILE_OPTIONS -O0 -fvisibility=hidden
               -isystem${CUDNN_INCLUDE_DIR} -isystem${CUDNN_FRONTEND_INCLUDE_DIR})
endfunction()
