file(GLOB simulated_sources CONFIGURE_DEPENDS simulated/*.cpp)
add_library(mlx_like_simulated SHARED ${simulated_sources})
target_link_libraries(mlx_like_simulated PUBLIC mlx_like)
set(use_simulated MLX_LIKE_BACKEND=$<TARGET_FILE:mlx_like_simulated>)

add_library(test_main STATIC cpp/main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2 mlx_like)
target_compile_definitions(test_main PUBLIC CATCH_CONFIG_FAST_COMPILE)
# Catch2's macros are slow to optimise, and the tests' own code is not where the time goes.
target_compile_options(test_main PUBLIC -O0)

# One program for each folder of tests: tests/cpp/plan gives bin/test_plan.
foreach(folder base cpu runtime plan ops simulated)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${folder}/*.cpp)
  if(sources)
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE test_main)
  endif()
endforeach()
add_library(test_watchdog OBJECT cpp/support/watchdog.cpp)
target_link_libraries(test_watchdog PRIVATE test_main)
target_link_libraries(test_runtime PRIVATE test_watchdog)
target_link_libraries(test_simulated PRIVATE test_watchdog mlx_like_simulated)

function(register name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "COMMAND;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${test_ENVIRONMENT}" SKIP_RETURN_CODE 77
                                          TIMEOUT 600)
endfunction()

register(base COMMAND test_base)
register(cpu COMMAND test_cpu)
foreach(folder runtime plan ops)
  register(${folder} COMMAND test_${folder} "~[gpu]~[.]")
  register(${folder}.simulated COMMAND test_${folder} ENVIRONMENT ${use_simulated})
endforeach()
register(full_devices.simulated COMMAND test_runtime "[full]"
         ENVIRONMENT ${use_simulated} MLX_LIKE_SIMULATED_CAPACITY=16000000)
register(runtime.gpu COMMAND test_runtime "[gpu]")
register(faults.simulated COMMAND test_simulated "~[fatal]" ENVIRONMENT ${use_simulated})
register(dead_device.simulated COMMAND test_simulated "[fatal]" ENVIRONMENT ${use_simulated})
# What the sanitizers run.
set_tests_properties(runtime runtime.simulated plan.simulated faults.simulated dead_device.simulated
                     PROPERTIES LABELS concurrent)

add_executable(train_mlp ${PROJECT_SOURCE_DIR}/examples/train_mlp.cpp)
target_link_libraries(train_mlp PRIVATE mlx_like)
register(train_mlp COMMAND train_mlp)
register(train_mlp.simulated COMMAND train_mlp ENVIRONMENT ${use_simulated})

if(TARGET mlx_like_cuda)
  add_subdirectory(cpp/cuda)
  add_subdirectory(driver)
  register(cuda.host COMMAND test_cuda_host)
  register(cuda.gpu COMMAND test_cuda_gpu)
  register(cuda.gpu.pinned_events COMMAND test_cuda_gpu ENVIRONMENT MLX_LIKE_PINNED_EVENTS=1)
endif()
