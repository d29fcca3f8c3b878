# cuDNN's headers come from the system or from pip, as do those of its C++ front end, which
# describes attention to it. Whatever is not found is left to the plugin's own, slower kernels.

option(MLX_LIKE_REQUIRE_CUDNN "Get cuDNN's headers with pip if they are missing, or else fail" OFF)

# Sets CUDNN_INCLUDE_DIR. This package is 17 MB, where cuDNN's own is 400, and has the same headers.
# It is no build requirement, since it would bring cuBLAS along.
function(download_cudnn_headers)
  set(package nvidia-cudnn-jit-cu13==9.19.0.56)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/cudnn)
  set(headers ${folder}/nvidia/cudnn_jit/include)
  if(Python_FOUND AND NOT EXISTS ${headers})
    message(STATUS "cuDNN's headers are not installed, so they are taken from ${package}")
    execute_process(COMMAND ${Python_EXECUTABLE} -m pip install --quiet --no-deps --no-user
                            --target ${folder} ${package})
  endif()
  if(EXISTS ${headers})
    set(CUDNN_INCLUDE_DIR ${headers} PARENT_SCOPE)
  endif()
endfunction()

function(report_missing problem)
  if(MLX_LIKE_REQUIRE_CUDNN)
    message(FATAL_ERROR "${problem} To build without it, pass -DMLX_LIKE_REQUIRE_CUDNN=OFF, which "
                        "pip reads from CMAKE_ARGS.")
  endif()
  message(WARNING "${problem}")
endfunction()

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
  if(MLX_LIKE_REQUIRE_CUDNN AND NOT CUDNN_INCLUDE_DIR)
    download_cudnn_headers()
  endif()

  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  target_sources(${target} PRIVATE ${folder}/absent.cpp)
  if(NOT CUDNN_INCLUDE_DIR)
    report_missing("cuDNN 9 was not found, and convolutions and long attention are slower \
without it. Set CUDNN_ROOT to name it.")
    return()
  endif()
  set(sources ${folder}/api.cpp ${folder}/convolution_plan.cpp ${folder}/session.cpp)
  target_sources(${target} PRIVATE ${sources})
  set_property(SOURCE ${folder}/absent.cpp PROPERTY COMPILE_DEFINITIONS MLX_LIKE_HAS_CUDNN)
  set_property(SOURCE ${sources} PROPERTY COMPILE_OPTIONS -isystem${CUDNN_INCLUDE_DIR})

  if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
    report_missing("cuDNN's front end was not found, and long attention is slower without it. \
Install it with: pip install nvidia-cudnn-frontend==1.26.0.")
    return()
  endif()
  target_sources(${target} PRIVATE ${folder}/attention_plan.cpp)
  set_property(SOURCE ${folder}/absent.cpp APPEND PROPERTY COMPILE_DEFINITIONS
               MLX_LIKE_HAS_CUDNN_FRONTEND)
  # Optimising the front end takes minutes. Hidden, it cannot be mixed with another library's copy.
  set_property(SOURCE ${folder}/attention_plan.cpp PROPERTY COMPILE_OPTIONS -O0 -fvisibility=hidden
               -isystem${CUDNN_INCLUDE_DIR} -isystem${CUDNN_FRONTEND_INCLUDE_DIR})
endfunction()
