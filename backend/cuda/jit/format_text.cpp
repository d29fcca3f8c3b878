#include "backend/cuda/jit/format_text.h"

#include "backend/cuda/jit/kernel_text.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

std::string format_type(WeightFormat format, Dtype dtype) {
  if (format.is_dense()) return concat("projection::Dense<", type_of(dtype), ">");
  return concat("projection::Format<", type_of(dtype), ", Encoding{",
                static_cast<int>(format.encoding), "}, ", int{format.bits}, ", ",
                int{format.group_size}, ">");
}

}  // namespace mlx_like::cuda
