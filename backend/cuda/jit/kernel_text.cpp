#include "backend/cuda/jit/kernel_text.h"

#include "backend/cuda/jit/source.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

std::string KernelText::source() const {
  // clang-format off
  return concat(
      "#include \"backend/cuda/kernels/common/order.cuh\"\n"
      "#include \"backend/cuda/kernels/", header, "\"\n\n"
      "namespace mlx_like::cuda {\n",
      declarations,
      "extern \"C\" __global__ void __launch_bounds__(", bounds, ") ", attributes, "\n",
      kKernelName, "(const __grid_constant__ ", parameters, " p, const Order order) {\n",
      "  begin(order);\n",
      holds_next_back ? "" : "  let_next_start(order);\n",
      early,
      "  const InOrder in_order(order);\n",
      body,
      "}\n}\n");
  // clang-format on
}

std::string type_of(Dtype dtype) {
  if (dtype == bool_) return "bool";
  if (dtype == float32) return "float";
  if (dtype == float64) return "double";
  return to_string(dtype) + "_t";
}

}  // namespace mlx_like::cuda
