// Rewrites the few forms of Metal's language that no header can give a meaning in CUDA C++:
//
//   threadgroup float sums[32]       _threadgroup_variable float sums[32]
//   0.5, 0.5h                        0.5f, half(0.5f)
//   v.zx                             v.template _read<2, 0>(), or _write before an assignment
//   c ? a : b                        c ? _arm = a : _arm = b
//   #pragma clang loop unroll(full)  #pragma unroll
//   #include <metal_stdlib>          nothing
//
// The names on the right are from backend/cuda/kernels/metal. Every line keeps its number.
#pragma once

#include <string>

namespace mlx_like::fast {

struct MetalText {
  std::string header;
  std::string source;
};

/// It accepts any text, and leaves what is wrong with it to the compiler.
MetalText translate_metal(const MetalText& text);

}  // namespace mlx_like::fast
