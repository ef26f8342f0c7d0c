#include "cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace pyopinion::cuda {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

int attribute(cudaDeviceAttr name) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, name, current_device()), "describe the device");
  return value;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current device");
  return device;
}

Limits device_limits() {
  return {attribute(cudaDevAttrMultiProcessorCount),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

std::string obstacle(const void* kernel) {
  cudaFuncAttributes attributes;
  const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
  if (status == cudaSuccess) return {};
  if (status == cudaErrorInsufficientDriver || status == cudaErrorUnsupportedPtxVersion ||
      status == cudaErrorCallRequiresNewerDriver) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return "pyopinion's kernels were compiled with CUDA " + version_text(CUDART_VERSION) +
           (driver ? ", and the driver supports only " + version_text(driver)
                   : ", and no NVIDIA driver was found") +
           ": update the driver, or reinstall pyopinion with an nvcc that matches it";
  }
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    return "pyopinion's kernels need compute capability 8.0 or later, and this card has " +
           std::to_string(attribute(cudaDevAttrComputeCapabilityMajor)) + "." +
           std::to_string(attribute(cudaDevAttrComputeCapabilityMinor)) +
           ": use an Ampere or newer card";
  }
  return std::string("CUDA could not load pyopinion's kernels (") + cudaGetErrorString(status) +
         "): reinstall pyopinion on this machine";
}

void launch(const void* kernel, const Grid& grid, Stream stream, const void* argument,
            void (*)(const void*, const void*)) {
  if (grid.blocks > INT32_MAX) throw std::length_error("the batch is too large for one launch");
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // The device's maximum, so that concurrent callers cannot lower it for each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)),
          "raise a kernel's shared memory");
  }
  void* arguments[] = {const_cast<void*>(argument)};
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(grid.blocks)), dim3(grid.threads),
                         arguments, grid.shared_bytes, reinterpret_cast<cudaStream_t>(stream)),
        "launch a kernel");
}

}  // namespace pyopinion::cuda
