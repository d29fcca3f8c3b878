#include "backend/cpu/mpi/combiners.h"

#include <map>

#include "mlx_like/base/element.h"

namespace mlx_like::mpi {
namespace {

using Kind = Exchange::Kind;

template <class T, Kind kKind>
T combined(T a, T b) {
  if constexpr (kKind != Kind::all_sum) {
    return (kKind == Kind::all_max ? a > b : a < b) ? a : b;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else {
    return a + b;
  }
}

template <class T, Kind kKind, int kParts = 1>
void combine(void* in, void* in_out, int* count, Datatype* /*datatype*/) {
  const T* __restrict others = static_cast<const T*>(in);
  T* __restrict own = static_cast<T*>(in_out);
  for (int i = 0, end = *count * kParts; i < end; ++i) {
    own[i] = combined<T, kKind>(others[i], own[i]);
  }
}

Combiner* combiner_for(Kind kind, Dtype dtype) {
  return with_element_type(dtype, [&]<class T>() -> Combiner* {
    if constexpr (std::is_arithmetic_v<T>) {
      if (kind == Kind::all_max) return combine<T, Kind::all_max>;
      return kind == Kind::all_min ? combine<T, Kind::all_min> : combine<T, Kind::all_sum>;
    } else {
      return combine<float, Kind::all_sum, 2>;
    }
  });
}

}  // namespace

Op op_for(Kind kind, Dtype dtype) {
  static auto* const ops = new std::map<Combiner*, Op>;
  Combiner* combiner = combiner_for(kind, dtype);
  Op& op = (*ops)[combiner];
  if (op == nullptr) check(library().Op_create(combiner, /*commutes=*/1, &op), name_of(kind));
  return op;
}

}  // namespace mlx_like::mpi
