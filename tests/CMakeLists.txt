add_library(test_main STATIC cpp/main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2 mlx_like)
target_compile_definitions(test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)

# One program for each folder of tests: tests/cpp/plan gives bin/test_plan.
function(add_test_program folder)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${folder}/*.cpp)
  if(sources)
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE test_main ${ARGN})
    # Catch2's macros are slow to optimise, and the tests' own code is not where the time goes.
    target_compile_options(test_${folder} PRIVATE -O0)
  endif()
endfunction()

foreach(folder base cpu runtime plan ops)
  add_test_program(${folder})
endforeach()
if(TARGET mlx_like_cuda)
  add_subdirectory(cpp/cuda)
endif()
