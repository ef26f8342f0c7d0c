#include "cuda/runtime.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <stdexcept>

namespace pyopinion::cuda {
namespace {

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

struct Configuration : cudaLaunchConfig_t {
  Configuration(const Grid& grid, Stream queue) : cudaLaunchConfig_t{} {
    gridDim = dim3(static_cast<unsigned>(grid.blocks));
    blockDim = dim3(grid.threads);
    dynamicSmemBytes = grid.shared_bytes;
    stream = reinterpret_cast<cudaStream_t>(queue);
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim.x = grid.cluster;
    cluster.val.clusterDim.y = cluster.val.clusterDim.z = 1;
    attrs = &cluster;
    numAttrs = grid.cluster > 0;
  }
  Configuration(const Configuration&) = delete;

  cudaLaunchAttribute cluster{};
};

}  // namespace

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "find the current device");
  return device;
}

std::string device_name() {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, current_device()), "describe the device");
  return properties.name;
}

int multiprocessors() { return attribute(cudaDevAttrMultiProcessorCount); }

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

int prepare(const void* kernel, const Grid& grid) {
  const int most_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  if (grid.shared_bytes > most_bytes) return 0;
  if (grid.cluster && !(attribute(cudaDevAttrClusterLaunch) && obstacle(kernel).empty())) return 0;
  if (grid.shared_bytes > kDefaultSharedBytes) {
    // The device's maximum, so that layers of different sizes cannot lower it for each other.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes),
          "raise a kernel's shared memory");
  }
  if (!grid.cluster) return multiprocessors();

  // A card may refuse clusters past the portable size, and a small partition of one any at all.
  if (grid.cluster > kPortableCluster &&
      cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)) {
    return 0;
  }
  int clusters = 0;
  const Configuration configuration(grid, 0);
  if (cudaOccupancyMaxActiveClusters(&clusters, kernel, &configuration)) return 0;
  return std::min(clusters, multiprocessors() / grid.cluster);
}

void launch(const void* kernel, const Grid& grid, Stream stream, const void* argument,
            void (*)(const void*, const void*)) {
  if (grid.blocks > INT32_MAX) throw std::length_error("the batch is too large for one launch");
  void* arguments[] = {const_cast<void*>(argument)};
  const Configuration configuration(grid, stream);
  check(cudaLaunchKernelExC(&configuration, kernel, arguments), "launch a kernel");
}

}  // namespace pyopinion::cuda
