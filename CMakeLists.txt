cmake_minimum_required(VERSION 3.24)
project(pyopinion LANGUAGES CXX)

option(PYOPINION_CUDA "Compile the CUDA kernels when nvcc is found" ON)
option(PYOPINION_WERROR "Treat compiler warnings as errors" OFF)
option(PYOPINION_SANITIZE "Compile host code with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${PYOPINION_WERROR})
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python 3 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
  OUTPUT_VARIABLE pybind11_DIR OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 CONFIG REQUIRED)

# DLPack's header comes with torch or, in pip's isolated build, with the much smaller apache-tvm-ffi.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
                OUTPUT_VARIABLE packages)
find_path(DLPACK dlpack.h PATHS ${packages} PATH_SUFFIXES torch/include/ATen tvm_ffi/include/dlpack
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED)

include_directories(${PROJECT_SOURCE_DIR})
include_directories(SYSTEM ${DLPACK})
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
if(PYOPINION_SANITIZE)
  set(sanitize -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitize};-O1;-g1>")
  add_link_options(${sanitize})
endif()

function(pyopinion_add_module name)
  pybind11_add_module(${name} NO_EXTRAS ${ARGN})
endfunction()

include(csrc/cpu/build.cmake)
include(csrc/spans/build.cmake)
include(csrc/text/build.cmake)
include(cuda/build.cmake)
