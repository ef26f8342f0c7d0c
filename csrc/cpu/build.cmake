pyopinion_add_module(_cpu csrc/cpu/module.cpp csrc/cpu/engine.cpp)

# The loader resolves the OpenMP runtime to the one that torch has already loaded.
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "This compiler has no OpenMP, so the CPU kernels will use one thread.")
endif()

function(pyopinion_add_instruction_set name)
  add_library(kernels_${name} OBJECT csrc/cpu/isa/kernels.cpp)
  target_compile_definitions(kernels_${name} PRIVATE PYOPINION_ISA=${name})
  target_compile_options(kernels_${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_link_libraries(_cpu PRIVATE kernels_${name})
endfunction()

pyopinion_add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  pyopinion_add_instruction_set(avx2 -mavx2 -mfma)
  pyopinion_add_instruction_set(avx512 -mavx512f -mavx2 -mfma)
endif()
