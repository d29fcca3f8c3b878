// The order in which elements sort, as unsigned integers of the same width. NVRTC compiles this
// too.
#pragma once

#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::scalar {

/// The unsigned integer of T's width.
template <class T>
using SortKey = Choose<sizeof(T) <= 2, Choose<sizeof(T) == 1, uint8_t, uint16_t>, Wrapping<T>>;

/// The two zeros have one key, and every NaN has the highest. Complex numbers go by their real
/// parts and then by their imaginary ones. Those with a NaN follow: first in the imaginary part,
/// then in the real part, and then in both.
template <class T>
inline SortKey<T> sort_key(T value) {
  using Key = SortKey<T>;
  constexpr Key kSign = Key{1} << (kBits<T> - 1);
  if constexpr (kIsComplex<T>) {
    const Key real = sort_key(value.real());
    const Key imag = sort_key(value.imag());
    if (is_nan(value.real())) return Key{0xFFFFFFFF} << 32 | imag;
    return is_nan(value.imag()) ? Key{0xFFFFFFFE} << 32 | real : real << 32 | imag;
  } else if constexpr (kIsFloating<T>) {
    const Key bits = __builtin_bit_cast(Key, value);
    // From sign and magnitude to an offset from kSign.
    const auto key = static_cast<Key>(bits >= kSign ? Key{0} - bits : bits + kSign);
    return is_nan(value) ? highest<Key>() : key;
  } else if constexpr (kIsBool<T>) {
    return value;
  } else {
    return static_cast<Key>(static_cast<Key>(value) ^ (kIsSigned<T> ? kSign : 0));
  }
}

}  // namespace mlx_like::scalar
