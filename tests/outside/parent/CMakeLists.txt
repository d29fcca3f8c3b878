# A user's project that builds the library in SOURCE as a part of itself.
cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES CXX)

add_subdirectory(${SOURCE} mlx_like)
add_executable(outside ../main.cpp)
target_link_libraries(outside PRIVATE mlx_like::mlx_like)

set_target_properties(outside PROPERTIES INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS outside)
