# The extension's own sources, compiled for the host against this folder's primitives.
add_library(emulator OBJECT tests/cuda/harness/emulator.cpp tests/cuda/harness/rounding.cpp)
target_include_directories(emulator PUBLIC tests/cuda/harness)
# Kernels read memory as they please. UBSan would object to the addresses of absent tensors and of
# steps past the end, which are worked out and never used.
target_compile_options(emulator PUBLIC -O1 -fno-strict-aliasing -Wno-unknown-pragmas
                                       -fno-sanitize=pointer-overflow)

set_source_files_properties(${cuda_kernels} PROPERTIES LANGUAGE CXX)
pyopinion_add_module(_cuda ${cuda_kernels} cuda/module.cpp)
target_link_libraries(_cuda PRIVATE emulator)

add_executable(planted_faults tests/cuda/harness/planted_faults.cpp)
target_link_libraries(planted_faults PRIVATE emulator)
