// What `Backend::custom_kernel` is asked to launch.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace mlx_like {

/// A user's GPU kernel, and how to launch it.
struct CustomKernel {
  /// What one of the kernel's parameters receives.
  struct Parameter {
    enum class Kind : uint8_t {
      input,    ///< the address of input number `value`
      shape,    ///< that input's extents, as kMaxRank int32s
      strides,  ///< its strides, as kMaxRank int64s
      ndim,     ///< its rank, as an int32
      output,   ///< the address of output number `value`
      word,     ///< the four bytes of `value`
      byte,     ///< its lowest byte
    };
    Kind kind;
    uint32_t value;
  };

  /// What the user wrote. Either way, `code` is CUDA's.
  enum class Language : uint8_t { cuda, metal };

  /// The public op that errors name.
  const char* op() const {
    if (language == Language::metal) return "metal_kernel";
    return is_precompiled ? "precompiled_cuda_kernel" : "cuda_kernel";
  }

  std::string name;
  /// CUDA C++, or if it is precompiled a cubin, a fatbin or PTX.
  std::shared_ptr<const std::string> code;
  bool is_precompiled = false;
  /// Differs each time that the user defines a kernel, since the files that it includes may too.
  uint64_t definition = 0;
  /// The kernel's symbol in that code.
  std::string entry;
  std::vector<Parameter> parameters;

  /// The GPU of the stream that it runs on.
  int device = 0;
  /// With a zero here, nothing is launched.
  std::array<uint32_t, 3> blocks{};
  std::array<uint32_t, 3> threads{};
  uint32_t shared_bytes = 0;
  /// Converted to each output's dtype, it fills the output before the launch.
  std::optional<double> init_value;
  Language language = Language::cuda;
};

}  // namespace mlx_like
