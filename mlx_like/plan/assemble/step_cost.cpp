#include "mlx_like/plan/assemble/step_cost.h"

#include <algorithm>

#include "mlx_like/runtime/product.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like::plan {
namespace {

/// Multiply-adds in the time that one byte takes, on tensor cores and without them.
constexpr double kHalfProductsPerByte = 100;
constexpr double kWideProductsPerByte = 8;
/// How many times as long as its traffic a routine such as attention takes.
constexpr double kRoutineSlowdown = 8;

double count_of(const Symbols& symbols, const Syms& extents) {
  double count = 1;
  for (const Sym extent : extents) count *= static_cast<double>(symbols.peek(extent));
  return count;
}

double cost_of_products(double count, Dtype dtype) {
  return count / (is_half(dtype) ? kHalfProductsPerByte : kWideProductsPerByte);
}

double traffic_of(const Draft& draft, const Step& step) {
  SmallVector<BufferId> touched;
  double bytes = 0;
  for_each_access(step, [&](const Access& access, Use) {
    if (std::ranges::find(touched, access.buffer) != touched.end()) return;
    touched.push_back(access.buffer);
    bytes += static_cast<double>(draft.symbols.peek(draft.buffers[access.buffer].bytes));
  });
  return bytes;
}

}  // namespace

double cost_of(const Draft& draft, const Step& step) {
  const auto* product = std::get_if<ProductStep>(&step);
  if (product == nullptr) {
    const auto* routine = std::get_if<RoutineStep>(&step);
    const bool is_slow = routine != nullptr && routine->routine != Routine::thin_product;
    return traffic_of(draft, step) * (is_slow ? kRoutineSlowdown : 1);
  }
  if (product->prologue || product->weights.size() > 1 ||
      (product->epilogue && !product->updates_output())) {
    double sum = 0;
    for (const Step& part : parts_of(*product)) sum += cost_of(draft, part);
    return sum;
  }
  const double count = count_of(draft.symbols, product->batch) *
                       count_of(draft.symbols, {product->m, product->weights[0].n, product->k});
  return std::max(traffic_of(draft, step), cost_of_products(count, product->dtype));
}

}  // namespace mlx_like::plan
