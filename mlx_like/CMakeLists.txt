file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(mlx_like SHARED ${sources})
add_library(mlx_like::mlx_like ALIAS mlx_like)

find_package(Threads REQUIRED)

target_compile_features(mlx_like PUBLIC cxx_std_20)
target_include_directories(mlx_like PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(mlx_like PRIVATE Threads::Threads ${CMAKE_DL_LIBS}
                                       nlohmann_json::nlohmann_json mlx_like_minizip)
# Streams' threads run this library's code until the process ends, so it is never unloaded.
target_link_options(mlx_like PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
