# Under add_subdirectory, overrides those of the parent's settings that the library cannot work
# with. These variables hold for our own folders alone.

# With no build type nothing would be optimised. The parent's own flags come last, and so win.
get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
if(NOT CMAKE_BUILD_TYPE AND NOT is_multi_config)
  string(STRIP "${CMAKE_CXX_FLAGS_RELEASE} ${CMAKE_CXX_FLAGS}" CMAKE_CXX_FLAGS)
endif()

# The libraries export every function, and have no export macro.
if(CMAKE_CXX_VISIBILITY_PRESET)
  set(CMAKE_CXX_VISIBILITY_PRESET default)
endif()

# The core opens its plugin by name.
set(CMAKE_DEBUG_POSTFIX "")

# Our sources' private names are not unique.
set(CMAKE_UNITY_BUILD OFF)
