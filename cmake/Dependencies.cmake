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
