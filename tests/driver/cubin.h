#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace mlx_like::stand_in {

/// What a cubin says of one of its kernels.
struct KernelFacts {
  int registers = 0;
  /// Of each thread's stack, which holds what does not fit its registers.
  uint32_t local_bytes = 0;
  uint32_t shared_bytes = 0;
  uint32_t max_threads = 1024;
  uint32_t blocks_in_cluster = 1;
  std::vector<uint32_t> parameter_bytes;
};

/// The length of an ELF image, or zero for any other.
size_t size_of_cubin(const void* image);

KernelFacts facts_of(std::string_view cubin, std::string_view kernel);

}  // namespace mlx_like::stand_in
