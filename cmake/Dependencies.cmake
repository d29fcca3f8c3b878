# Each dependency comes from the system if it is there, and is otherwise downloaded.
include(FetchContent)

find_package(nlohmann_json 3.10 QUIET)
if(NOT nlohmann_json_FOUND)
  message(STATUS "nlohmann_json is not installed (Debian: nlohmann-json3-dev), so it is downloaded")
  FetchContent_Declare(
    nlohmann_json SYSTEM
    URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
    URL_HASH SHA256=d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
  FetchContent_MakeAvailable(nlohmann_json)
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
  message(STATUS "minizip is not installed (Debian: libminizip-dev), so it is downloaded")
  enable_language(C)
  # Naming a folder without a CMakeLists.txt keeps zlib's own targets out.
  FetchContent_Declare(
    zlib SOURCE_SUBDIR contrib/minizip
    URL https://github.com/madler/zlib/releases/download/v1.3.1/zlib-1.3.1.tar.gz
    URL_HASH SHA256=9a93b2b7dfdac77ceba5a558a580e74667dd6fede4585b91eefb60f03b72df23)
  FetchContent_MakeAvailable(zlib)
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
  message(STATUS "KISS FFT is not installed (Debian: libkissfft-dev), so it is downloaded")
  # Naming a folder without a CMakeLists.txt keeps its own targets out.
  FetchContent_Declare(
    kissfft SOURCE_SUBDIR cmake
    GIT_REPOSITORY https://github.com/mborgerding/kissfft.git
    GIT_TAG 131.1.0
    GIT_SHALLOW ON)
  FetchContent_MakeAvailable(kissfft)
  set(KISSFFT_INCLUDE_DIR ${kissfft_SOURCE_DIR})
endif()

if(MLX_LIKE_BUILD_TESTS)
  find_package(Catch2 2.13 QUIET)
  if(NOT Catch2_FOUND)
    message(STATUS "Catch2 v2 is not installed, so it is downloaded")
    FetchContent_Declare(
      Catch2 SYSTEM
      GIT_REPOSITORY https://github.com/catchorg/Catch2.git
      GIT_TAG v2.13.10
      GIT_SHALLOW ON)
    FetchContent_MakeAvailable(Catch2)
  endif()
endif()
