#include "mlx_like/ops/nodes/recurrence.h"

#include <algorithm>

#include "mlx_like/ops/cast.h"
#include "mlx_like/ops/creation.h"
#include "mlx_like/ops/elementwise.h"
#include "mlx_like/ops/indexing.h"
#include "mlx_like/ops/joining.h"
#include "mlx_like/ops/reductions.h"
#include "mlx_like/ops/views.h"

namespace mlx_like {
namespace {

RoutineUse use_of(Routine routine, const Recurrence& r) {
  const RecurrenceOptions options{.key_width = static_cast<int16_t>(r.keys.shape(3)),
                                  .value_width = static_cast<int16_t>(r.values.shape(3)),
                                  .corrects = r.corrects,
                                  .decays_by_channel = r.decays.ndim() == 4};
  constexpr OperandLayout kInRows = OperandLayout::in_rows;
  return {routine,
          words_of(options),
          {{r.queries, kInRows},
           {r.keys, kInRows},
           {r.values, kInRows},
           {r.decays},
           {r.rates},
           {r.state}},
          {}};
}

}  // namespace

Recurrence Recurrence::of(std::span<const array> operands, bool corrects) {
  return {operands[0], operands[1], operands[2], operands[3], operands[4], operands[5], corrects};
}

Recurrence Recurrence::of(const RoutineUse& use) {
  std::vector<array> inputs;
  for (const RoutineUse::Input& input : use.inputs) inputs.push_back(input.value);
  return of(inputs, options_from<RecurrenceOptions>(use.options).corrects);
}

bool Recurrence::has_routine() const {
  return keys.size() > 0 && values.size() > 0 &&
         std::max(keys.shape(3), values.shape(3)) <= RecurrenceOptions::kMaxWidth;
}

std::vector<array> Recurrence::apply(StreamOrDevice s) const {
  if (!has_routine()) return composed(s);
  RoutineUse use = use_of(Routine::recurrence, *this);
  use.outputs = {{values.shape(), values.dtype()}, {state.shape(), float32}};
  return use.apply(s);
}

std::vector<array> Recurrence::composed(StreamOrDevice s) const {
  if (keys.size() == 0 || values.size() == 0) {
    return {zeros(values.shape(), values.dtype(), s), state};
  }
  const Recurrence wide = unshared(s);
  const array gates = decays.ndim() == 4 ? decays : expand_dims(decays, 3, s);
  const array strengths = expand_dims(rates, 3, s);
  array memory = state;
  std::vector<array> results;
  for (int64_t t = 0; t < values.shape(1); ++t) {
    const auto row = [&](const array& a) { return expand_dims(take(a, t, 1, s), 2, s); };
    const auto column = [&](const array& a) { return expand_dims(take(a, t, 1, s), 3, s); };
    const array key = row(wide.keys);
    memory = multiply(memory, row(gates), s);
    array change = column(wide.values);
    if (corrects) {
      change = subtract(change, sum(multiply(memory, key, s), -1, /*keepdims=*/true, s), s);
    }
    memory = add(memory, multiply(multiply(change, column(strengths), s), key, s), s);
    results.push_back(sum(multiply(memory, row(wide.queries), s), -1, /*keepdims=*/false, s));
  }
  return {astype(stack(results, 1, s), values.dtype(), s), memory};
}

Recurrence Recurrence::unshared(StreamOrDevice s) const {
  const auto for_each_head = [&](const array& a) {
    return repeat(astype(a, float32, s), values.shape(2) / a.shape(2), 2, s);
  };
  return {for_each_head(queries),
          for_each_head(keys),
          astype(values, float32, s),
          decays,
          rates,
          state,
          corrects};
}

std::vector<array> Recurrence::gradients(const array& of_result, const array& of_last_state,
                                         StreamOrDevice s) const {
  RoutineUse use = use_of(Routine::recurrence_gradients, *this);
  use.inputs.push_back({of_result});
  use.inputs.push_back({of_last_state});
  Shape per_channel = values.shape();
  per_channel.back() = keys.shape(3);
  for (const Shape& shape :
       {per_channel, per_channel, values.shape(), decays.shape(), rates.shape(), state.shape()}) {
    use.outputs.push_back({shape, float32});
  }
  return use.apply(s);
}

}  // namespace mlx_like
