#include "mlx_like/plan/lowering.h"

namespace mlx_like::plan {

Value lower_action(const Lowering& l) {
  const bool row_major_inputs = l.node.attributes[0] != 0;
  ActionStep step{l.item.origin, {}, {}};
  for (const ItemId input : l.item.inputs) {
    if (l.values.is_empty(l.values[input].shape)) {
      step.inputs.emplace_back();
      continue;
    }
    const Expr& load = row_major_inputs ? l.values.in_row_major(input, l.stream)
                                        : l.values.in_memory(input, l.stream);
    // A host call may keep its inputs.
    if (l.stream.device.type == Device::cpu) l.draft.buffers[load.buffer].disposable = false;
    step.inputs.emplace_back(Access{load.buffer, load.layout.offset, load.layout.strides});
  }
  const Syms shape = l.own_shape();
  const BufferId out = l.draft.new_buffer(shape, uint8);
  step.out = {out, l.symbols.zero(), {}};
  l.draft.add_step(l.stream, std::move(step));
  return l.whole(out, shape);
}

Value lower_output(const Lowering& l) {
  const Syms shape = l.own_shape();
  if (l.values.is_empty(shape)) return l.zeros(shape);
  const BufferId all = l.values.in_memory(l.item.inputs[0], l.stream).buffer;
  const Layout layout{l.item.parameters[shape.size()], row_major(l.symbols, shape).strides};
  return {shape, l.expressions.load(all, l.node.dtype, layout), {}};
}

}  // namespace mlx_like::plan
