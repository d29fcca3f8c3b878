# The component `library`: what a C++ program needs for find_package(mlx_like).
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mlx_like)

install(TARGETS mlx_like EXPORT mlx_like LIBRARY COMPONENT library)
if(TARGET mlx_like_cuda)
  # mlx_like::cuda offers CudaEvent and AtomicEvent. Its user supplies the toolkit's headers.
  set(plugin_headers ${CMAKE_INSTALL_INCLUDEDIR}/mlx_like_cuda)
  install(TARGETS mlx_like_cuda EXPORT mlx_like LIBRARY COMPONENT library
          INCLUDES DESTINATION ${plugin_headers})
  install(DIRECTORY backend/cuda/driver backend/cuda/sync
          DESTINATION ${plugin_headers}/backend/cuda COMPONENT library
          FILES_MATCHING REGEX "/(api|device|atomic_event|cuda_event|event_pool)\\.h$")
endif()
install(DIRECTORY mlx_like TYPE INCLUDE COMPONENT library
        FILES_MATCHING PATTERN *.h PATTERN *.def PATTERN mlx_like/plan EXCLUDE)
install(FILES LICENSE TYPE DOC COMPONENT library)

# The library has no public dependency, so its exported target is the whole package config.
install(EXPORT mlx_like NAMESPACE mlx_like:: FILE mlx_likeConfig.cmake DESTINATION ${package_dir}
        COMPONENT library)
write_basic_package_version_file(mlx_likeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/mlx_likeConfigVersion.cmake DESTINATION ${package_dir}
        COMPONENT library)
