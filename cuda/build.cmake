# pyopinion._cuda, where there is an nvcc.
set(sm80_kernels cuda/resident_fma.cu cuda/resident_tensor_cores.cu cuda/thin_tensor_cores.cu
                 cuda/stepwise.cu cuda/copies.cu)
set(sm90_kernels cuda/cluster.cu)
set(cuda_kernels ${sm80_kernels} ${sm90_kernels})

option(PYOPINION_CUDA_HARNESS "Build the CUDA sources for the host instead, as the tests do" OFF)
if(PYOPINION_CUDA_HARNESS)
  include(tests/cuda/harness/build.cmake)
  return()
endif()

if(NOT PYOPINION_CUDA)
  return()
endif()
find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc
             HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  message(STATUS "No nvcc was found, so pyopinion is built without its CUDA kernels")
  return()
endif()

# Compute capabilities, as in "8.0 8.6;9.0+PTX": those asked for, or else those of the cards here.
set(capabilities "$ENV{TORCH_CUDA_ARCH_LIST}")
if(NOT capabilities)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE capabilities ERROR_QUIET)
endif()
string(REGEX MATCHALL "[0-9]+\\.[0-9]" capabilities "${capabilities}")
if(NOT capabilities)
  set(capabilities 8.0 9.0)
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known)
string(REGEX MATCHALL "sm_[0-9]+" known "${known}")
if(NOT sm_90 IN_LIST known)
  message(WARNING "${CMAKE_CUDA_COMPILER} is too old, so pyopinion is built without its CUDA kernels")
  return()
endif()

# A kernel is compiled once, to the PTX of the oldest card that can run it. That is assembled for
# each card that nvcc knows, and kept for the driver to assemble for any other.
foreach(oldest 80 90)
  set(codes compute_${oldest})
  foreach(capability IN LISTS capabilities)
    string(REPLACE "." "" number ${capability})
    if(number GREATER_EQUAL oldest AND sm_${number} IN_LIST known)
      list(APPEND codes sm_${number})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES codes)
  list(JOIN codes "," codes)
  message(STATUS "CUDA kernels: ${codes}")
  set_source_files_properties(${sm${oldest}_kernels} PROPERTIES
                              COMPILE_OPTIONS --generate-code=arch=compute_${oldest},code=[${codes}])
endforeach()

set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
pyopinion_add_module(_cuda ${cuda_kernels} cuda/module.cpp cuda/gpu/runtime.cpp)
set_target_properties(_cuda PROPERTIES CUDA_STANDARD 17 CUDA_RUNTIME_LIBRARY Static)
target_include_directories(_cuda PRIVATE cuda/gpu)
target_include_directories(_cuda SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
# Our copy of the runtime stays private, whichever one torch has loaded.
target_link_options(_cuda PRIVATE LINKER:--exclude-libs,ALL)

set(nvcc_options -Xfatbin=-compress-all -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(PYOPINION_WERROR)
  list(APPEND nvcc_options -Xptxas=--warning-as-error)
endif()
target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")
