# It has a folder of its own, where no program finds it by accident.
find_package(CUDAToolkit REQUIRED)
add_library(stand_in_driver SHARED cubin.cpp driver.cpp unsupported.cpp)
target_include_directories(stand_in_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(stand_in_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/stand_in)
