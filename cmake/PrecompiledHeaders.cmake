# A third of a typical file's compile time goes to the standard headers. None of the project's own
# is precompiled, so an edit rebuilds no more than it must.

set(standard_headers <algorithm> <array> <atomic> <chrono> <functional> <map> <memory> <mutex>
                     <optional> <span> <stdexcept> <string> <thread> <unordered_map> <variant>
                     <vector>)

function(precompile target)
  if(NOT TARGET ${target})
    return()
  endif()
  target_precompile_headers(${target} PRIVATE ${ARGN} ${standard_headers})
  # A precompiled header is valid only under the options that it was made with.
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "^/")
  foreach(source IN LISTS sources)
    get_source_file_property(options ${source} TARGET_DIRECTORY ${target} COMPILE_OPTIONS)
    if(options)
      set_source_files_properties(${source} TARGET_DIRECTORY ${target}
                                  PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
    endif()
  endforeach()
endfunction()

precompile(mlx_like)
precompile(mlx_like_cuda)
precompile(mlx_like_extension <nanobind/nanobind.h>)
precompile(test_base <catch2/catch.hpp>)
foreach(folder cpu runtime plan ops simulated cuda_host cuda_gpu)
  if(TARGET test_${folder})
    target_precompile_headers(test_${folder} REUSE_FROM test_base)
  endif()
endforeach()
