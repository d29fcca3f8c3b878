# Each dependency comes from the system if it is there, and is otherwise downloaded.
include(FetchContent)

# Declares and fetches `name`. The remaining arguments are those of FetchContent_Declare.
macro(download_dependency name debian_packages)
  message(STATUS "${name} is not installed, so it is downloaded. If that fails, install it "
                 "(Debian and Ubuntu: apt-get install ${debian_packages}), and build again.")
  FetchContent_Declare(${name} ${ARGN})
  FetchContent_MakeAvailable(${name})
endmacro()

find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  download_dependency(
    nlohmann_json nlohmann-json3-dev SYSTEM
    URL https://github.com/nlohmann/json/archive/v3.11.3.tar.gz
    URL_HASH SHA256=0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
endif()

# minizip is linked statically, so that the library needs only zlib, which every Linux has.
find_package(ZLIB QUIET)
find_library(MINIZIP_ARCHIVE libminizip.a)
find_path(MINIZIP_INCLUDE_DIR minizip/unzip.h)
if(ZLIB_FOUND AND MINIZIP_ARCHIVE AND MINIZIP_INCLUDE_DIR)
  add_library(mlx_like_minizip INTERFACE IMPORTED)
  target_include_directories(mlx_like_minizip INTERFACE ${MINIZIP_INCLUDE_DIR})
  target_link_libraries(mlx_like_minizip INTERFACE ${MINIZIP_ARCHIVE} ZLIB::ZLIB)
  target_link_options(mlx_like_minizip INTERFACE LINKER:--exclude-libs,libminizip.a)
else()
  enable_language(C)
  # Naming a folder without a CMakeLists.txt keeps zlib's own targets out.
  download_dependency(
    zlib "zlib1g-dev libminizip-dev" SOURCE_SUBDIR contrib/minizip
    URL https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
    URL_HASH SHA256=9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
  set(zip_sources adler32 crc32 deflate inffast inflate inftrees trees zutil
                  contrib/minizip/ioapi contrib/minizip/unzip contrib/minizip/zip)
  list(TRANSFORM zip_sources REPLACE ".+" "${zlib_SOURCE_DIR}/\\0.c")
  add_library(mlx_like_minizip STATIC ${zip_sources})
  set_target_properties(mlx_like_minizip PROPERTIES C_VISIBILITY_PRESET hidden)
  target_include_directories(mlx_like_minizip SYSTEM PUBLIC ${zlib_SOURCE_DIR}
                                                            ${zlib_SOURCE_DIR}/contrib)
endif()

# Only KISS FFT's C++ header is used.
find_path(KISSFFT_INCLUDE_DIR kissfft.hh PATH_SUFFIXES kissfft)
if(NOT KISSFFT_INCLUDE_DIR)
  # Naming a folder without a CMakeLists.txt keeps its own targets out.
  download_dependency(
    kissfft libkissfft-dev SOURCE_SUBDIR cmake
    URL https://github.com/mborgerding/kissfft/archive/131.1.0.tar.gz
    URL_HASH SHA256=76c1aac87ddb7258f34b08a13f0eebf9e53afa299857568346aa5c82bcafaf1a)
  set(KISSFFT_INCLUDE_DIR ${kissfft_SOURCE_DIR})
endif()

if(MLX_LIKE_BUILD_TESTS)
  find_package(Catch2 2.13 QUIET)
  if(NOT Catch2_FOUND)
    download_dependency(
      Catch2 catch2 SYSTEM
      GIT_REPOSITORY https://github.com/catchorg/Catch2.git
      GIT_TAG v2.13.10
      GIT_SHALLOW ON)
  endif()
endif()
