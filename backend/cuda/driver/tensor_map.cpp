#include "backend/cuda/driver/tensor_map.h"

#include <bit>

#include "backend/cuda/driver/api.h"

namespace mlx_like::cuda {

TensorMap map_panels(const HalfRows& array, int rows) {
  constexpr cuuint32_t kPanelColumns = 64;
  std::array<cuuint64_t, 4> extents{static_cast<cuuint64_t>(array.width)};
  std::array<cuuint64_t, 3> strides{};
  for (size_t i = 0; i < strides.size(); ++i) {
    extents[i + 1] = array.extents[i];
    strides[i] = array.strides[i] * sizeof(uint16_t);
  }
  const std::array<cuuint32_t, 4> box{kPanelColumns, static_cast<cuuint32_t>(rows), 1, 1};
  const std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap map{};
  check(driver().cuTensorMapEncodeTiled(
            &map, CU_TENSOR_MAP_DATA_TYPE_UINT16, extents.size(), const_cast<void*>(array.data),
            extents.data(), strides.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "cuTensorMapEncodeTiled");
  return std::bit_cast<TensorMap>(map);
}

}  // namespace mlx_like::cuda
