# Sets MLX_LIKE_OPENBLAS to the system's OpenBLAS, or else to the one in PyPI's scipy-openblas32.
# The library is opened at run time, so the build needs neither it nor its headers.

find_library(MLX_LIKE_OPENBLAS NAMES libopenblas.so.0 openblas DOC "The OpenBLAS shared library")

if(NOT MLX_LIKE_OPENBLAS)
  find_package(Python QUIET COMPONENTS Interpreter)
  if(Python_Interpreter_FOUND)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import scipy_openblas32 as blas; print(blas.get_lib_dir())"
      OUTPUT_VARIABLE wheel_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    find_library(MLX_LIKE_OPENBLAS NAMES scipy_openblas PATHS ${wheel_folder} NO_DEFAULT_PATH)
  endif()
endif()

if(NOT MLX_LIKE_OPENBLAS)
  message(WARNING "OpenBLAS was not found. Matrix products on the CPU need it when they run: "
                  "install the system's package, or run: pip install scipy-openblas32")
endif()
