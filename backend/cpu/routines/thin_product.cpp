// The CPU's own plans have no thin products. This serves the backends that build on it.
#include "mlx_like/runtime/routines/thin_product.h"

#include "backend/cpu/routines/routines.h"
#include "mlx_like/base/scalar_traits.h"

namespace mlx_like::cpu {
namespace {

using thin::Selection;

template <class T>
T& element(const Tensor& tensor, int64_t position) {
  return reinterpret_cast<T*>(tensor.data)[position];
}

template <class Half>
float read(const thin::Operands& p, const Tensor& factor, int64_t matrix, int64_t line, int64_t l) {
  const bool is_narrow = is_half(factor.dtype);
  if (is_narrow && p.places != nullptr) l = element<int64_t>(*p.places, l);
  const int64_t position = matrix * factor.strides[0] +
                           line * factor.strides[factor.strides.size() - 2] +
                           l * factor.strides.back();
  return is_narrow ? scalar::widen(element<Half>(factor, position))
                   : element<float>(factor, position);
}

template <class Half>
void multiply(const thin::Operands& p) {
  const int64_t m = p.x.shape[0], n = p.out.shape.back();
  for (int64_t position = 0; position < element_count(p.out.shape); ++position) {
    const int64_t segment = position / n / m, i = position / n % m, j = position % n;
    int64_t matrix = 0, first = 0, end = p.x.shape[1];
    if (p.selection == Selection::gathered) {
      matrix = element<int64_t>(*p.selector, i / (m / element_count(p.selector->shape)));
    } else if (p.selection == Selection::segments) {
      first = element<int64_t>(*p.selector, 2 * segment);
      end = element<int64_t>(*p.selector, 2 * segment + 1);
    }
    double sum = 0;
    for (int64_t l = first; l < end; ++l)
      sum += double{read<Half>(p, p.x, 0, i, l)} * read<Half>(p, p.weights, matrix, j, l);
    const float product = static_cast<float>(sum) * p.factor;
    if (p.out.dtype == float32) {
      element<float>(p.out, position) = product;
      continue;
    }
    Half& result = element<Half>(p.out, position) = Half(product);
    if (p.addend != nullptr)
      result = Half(scalar::widen(element<Half>(*p.addend, position)) + scalar::widen(result));
  }
}

}  // namespace

void run_thin_product(const RoutineRun& run) {
  const thin::Operands p(run);
  if (p.x.dtype == float16 || p.weights.dtype == float16 || p.out.dtype == float16)
    return multiply<float16_t>(p);
  multiply<bfloat16_t>(p);
}

}  // namespace mlx_like::cpu
