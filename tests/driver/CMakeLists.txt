# They have a folder of their own, where no program finds them by accident.
find_package(CUDAToolkit REQUIRED)
function(add_stand_in target name version)
  add_library(${target} SHARED ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/stand_in)
endfunction()

add_stand_in(stand_in_driver cuda 1 cubin.cpp driver.cpp unsupported.cpp)
add_stand_in(stand_in_nvrtc nvrtc 13 idle_nvrtc.cpp)
add_stand_in(stand_in_cublaslt cublasLt 13 idle_cublaslt.cpp)
add_dependencies(stand_in_driver stand_in_nvrtc stand_in_cublaslt)
