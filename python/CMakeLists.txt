find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 3.1 CONFIG REQUIRED HINTS ${nanobind_hint})

# The package is staged here, so that it can be used without being installed.
set(package ${CMAKE_CURRENT_BINARY_DIR}/mlx_like)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(mlx_like_extension NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(mlx_like_extension PRIVATE mlx_like)
target_compile_definitions(mlx_like_extension PRIVATE MLX_LIKE_VERSION="${PROJECT_VERSION}")
# -O3 would only slow the build. An op is a few short calls, so going through the PLT shows.
target_compile_options(mlx_like_extension PRIVATE $<$<CONFIG:Release>:-O2> -fno-plt)
set_target_properties(mlx_like_extension PROPERTIES
  OUTPUT_NAME core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

# Links, so that an edit needs no rebuild.
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/mlx_like
     mlx_like/*.py mlx_like/py.typed)
foreach(name IN LISTS python_files)
  cmake_path(GET name PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/mlx_like/${name} ${package}/${name} SYMBOLIC)
  install(FILES mlx_like/${name} DESTINATION mlx_like/${folder} COMPONENT python EXCLUDE_FROM_ALL)
endforeach()
# The switch of `compat --enable` lies beside the package.
foreach(name IN ITEMS mlx_like.pth _mlx_like_switch.py)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
  install(FILES ${name} DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
endforeach()

add_custom_command(
  OUTPUT ${package}/core/__init__.pyi
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR}
          ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/tools/write_stubs.py ${package}/core
  DEPENDS mlx_like_extension tools/write_stubs.py
  COMMENT "Writing the Python stubs"
  VERBATIM)
add_custom_target(mlx_like_python ALL DEPENDS ${package}/core/__init__.pyi)

# The libraries lie side by side in the package: the core looks for its plugin in its own folder.
set(libraries mlx_like_extension mlx_like)
if(TARGET mlx_like_cuda)
  list(APPEND libraries mlx_like_cuda)
  add_dependencies(mlx_like_python mlx_like_cuda)
endif()
install(TARGETS ${libraries} LIBRARY DESTINATION mlx_like COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY ${package}/core DESTINATION mlx_like COMPONENT python EXCLUDE_FROM_ALL)
