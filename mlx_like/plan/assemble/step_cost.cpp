#include "mlx_like/plan/assemble/step_cost.h"

#include <algorithm>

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
  if (const auto* product = std::get_if<ProductStep>(&step)) {
    double sum = 0;
    for (const Step& part : parts_of(*product)) sum += cost_of(draft, part);
    return sum;
  }
  const Symbols& symbols = draft.symbols;
  const double traffic = traffic_of(draft, step);
  if (const auto* matmul = std::get_if<MatmulStep>(&step)) {
    const double count =
        count_of(symbols, matmul->batch) * count_of(symbols, {matmul->m, matmul->n, matmul->k});
    return std::max(traffic, cost_of_products(count, matmul->dtype));
  }
  const auto* routine = std::get_if<RoutineStep>(&step);
  if (routine == nullptr || routine->routine == Routine::thin_product) return traffic;
  if (routine->routine != Routine::projection) return traffic * kRoutineSlowdown;
  const RoutineStep::Operand& x = routine->inputs[0];
  const double count =
      count_of(symbols, routine->outputs[0].shape) * count_of(symbols, {x.shape.back()});
  return std::max(traffic, cost_of_products(count, x.dtype));
}

}  // namespace mlx_like::plan
