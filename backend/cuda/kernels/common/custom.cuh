// What every custom kernel can use without an #include. It needs none of the toolkit's headers.
#pragma once

#include "backend/cuda/kernels/common/async_copy.cuh"

// The same declarations as libcu++ makes under NVRTC.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;

// Not macros, which libcu++ would redefine with a warning.
constexpr float INFINITY = __builtin_bit_cast(float, 0x7F800000);
constexpr float NAN = __builtin_bit_cast(float, 0x7FC00000);

namespace mlx_like {

/// One value for each axis of an input, and zeros after them.
template <class T>
struct PerAxis {
  const T* data() const { return values; }
  const T& operator[](int axis) const { return values[axis]; }

  T values[32];
};

using Shape = PerAxis<int32_t>;
using Strides = PerAxis<int64_t>;

/// The offset, in elements, of the element that comes at `position` in row-major order.
template <class Position>
int64_t elem_to_loc(Position position, const int32_t* shape, const int64_t* strides, int ndim) {
  int64_t offset = 0;
  for (int axis = ndim - 1; axis >= 0 && position > 0; --axis) {
    offset += static_cast<int64_t>(position % shape[axis]) * strides[axis];
    position /= shape[axis];
  }
  return offset;
}

template <class Position>
int64_t elem_to_loc(Position position, const Shape& shape, const Strides& strides, int ndim) {
  return elem_to_loc(position, shape.data(), strides.data(), ndim);
}

}  // namespace mlx_like

using mlx_like::elem_to_loc;
