#include "mlx_like/plan/passes/joined_outputs.h"

#include "mlx_like/plan/lower/values.h"
#include "mlx_like/plan/passes/thin/parts.h"

namespace mlx_like::plan {
namespace {

using Operand = RoutineStep::Operand;

RoutineStep* attention_gradients_of(DraftStep& step) {
  auto* const routine = std::get_if<RoutineStep>(std::get_if<Step>(std::get_if<Work>(&step.work)));
  return routine != nullptr && routine->routine == Routine::attention_gradients ? routine : nullptr;
}

/// Where a store puts the output, if it copies all of it into rows.
std::optional<Access> place_of_copy(Draft& draft, const Syms& space, const Store& store,
                                    const Operand& output) {
  Symbols& symbols = draft.symbols;
  Expr load = draft.expressions[store.value];
  if (load.code != Expr::Code::load || load.buffer != output.access.buffer ||
      !symbols.equal(load.layout.offset, output.access.offset) ||
      !symbols.equal(symbols.product(space), symbols.product(output.shape)) ||
      !is_row_major(symbols, load.layout, space)) {
    return {};
  }
  const std::optional<Layout> place = reshaped(symbols, store.layout, space, output.shape);
  if (!place) return {};
  load.layout = *place;
  if (!lies(symbols, load, output.shape, OperandLayout::in_rows)) return {};
  return Access{store.buffer, place->offset, place->strides};
}

/// Whether the outputs fill a buffer that no step has touched before `first`.
bool fill_new_buffer(Draft& draft, const std::vector<Operand>& outputs, size_t first) {
  Symbols& symbols = draft.symbols;
  const BufferId id = outputs[0].access.buffer;
  Sym count = symbols.zero();
  for (const Operand& output : outputs) {
    if (output.access.buffer != id) return false;
    count = symbols.add(count, symbols.product(output.shape));
  }
  const Sym size = symbols.constant(static_cast<int64_t>(size_of(outputs[0].dtype)));
  const DraftBuffer& buffer = draft.buffers[id];
  return !buffer.leaf && !buffer.on_several_streams && buffer.first_user == first &&
         symbols.equal(buffer.bytes, symbols.multiply(count, size));
}

/// The outputs share a buffer. The kernels that read it must follow one another, and do nothing but
/// copy each output in turn.
void join_in_place(Draft& draft, const Readers& readers, RoutineStep& routine) {
  const BufferId all = routine.outputs[0].access.buffer;
  const SmallVector<size_t>& copiers = readers.kernels[all];
  if (readers.others[all] > 0 || copiers.empty() || !is_settled(draft.buffers[all]) ||
      copiers.back() - copiers[0] >= copiers.size()) {
    return;
  }
  std::vector<Operand> outputs = routine.outputs;
  auto next = outputs.begin();
  for (const size_t step : copiers) {
    const Kernel& kernel = std::get<Kernel>(draft.steps[step].work);
    for (const Store& store : kernel.stores) {
      if (next == outputs.end()) return;
      const std::optional<Access> place = place_of_copy(draft, kernel.space, store, *next);
      if (!place) return;
      next++->access = *place;
    }
  }
  if (next != outputs.end() || !fill_new_buffer(draft, outputs, copiers[0])) return;
  routine.outputs = std::move(outputs);
  for (const size_t step : copiers) std::get<Kernel>(draft.steps[step].work).stores.clear();
}

}  // namespace

void join_outputs_in_place(Draft& draft) {
  std::optional<Readers> readers;
  for (DraftStep& step : draft.steps) {
    RoutineStep* const routine = attention_gradients_of(step);
    if (routine == nullptr) continue;
    if (!readers) readers.emplace(draft);
    join_in_place(draft, *readers, *routine);
  }
}

}  // namespace mlx_like::plan
