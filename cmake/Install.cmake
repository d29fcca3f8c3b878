# The component `library`: what a C++ program needs for find_package(mlx_like).
include(CMakePackageConfigHelpers)

set(header_list ${CMAKE_CURRENT_LIST_DIR}/public_headers.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header_list})

# Installs the listed headers that lie under a folder of the project, with their paths.
function(install_headers folder destination)
  file(STRINGS ${header_list} headers REGEX "^${folder}/")
  foreach(header IN LISTS headers)
    cmake_path(GET header PARENT_PATH path)
    install(FILES ${header} DESTINATION ${destination}/${path} COMPONENT library)
  endforeach()
endfunction()

install(TARGETS mlx_like EXPORT mlx_like LIBRARY COMPONENT library)
install_headers(mlx_like ${CMAKE_INSTALL_INCLUDEDIR})
if(TARGET mlx_like_cuda)
  # A folder called backend does not belong at the top of a shared include folder.
  set(plugin_headers ${CMAKE_INSTALL_INCLUDEDIR}/mlx_like_cuda)
  install(TARGETS mlx_like_cuda EXPORT mlx_like LIBRARY COMPONENT library
          INCLUDES DESTINATION ${plugin_headers})
  install_headers(backend/cuda ${plugin_headers})
endif()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/mlx_like COMPONENT library)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mlx_like)
install(EXPORT mlx_like NAMESPACE mlx_like:: FILE mlx_likeTargets.cmake DESTINATION ${package_dir}
        COMPONENT library)
write_basic_package_version_file(mlx_likeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/mlx_likeConfig.cmake ${PROJECT_BINARY_DIR}/mlx_likeConfigVersion.cmake
        DESTINATION ${package_dir} COMPONENT library)
