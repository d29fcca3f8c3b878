#include "mlx_like/graph/action_kind.h"
#include "mlx_like/plan/lower/lowering.h"
#include "mlx_like/plan/lower/short_convolution.h"
#include "mlx_like/runtime/tasks/index_status.h"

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
  if (action_kind_of(l.node) == ActionKind::exchange) {
    // The output only says which step makes the check. Its task has the word.
    l.draft.checks.push_back({l.item.origin, l.item.position, out,
                              l.symbols.constant(IndexCheck::kOfMembers), "distributed"});
  }
  return l.whole(out, shape);
}

Value lower_routine(const Lowering& l) {
  if (std::optional<Value> sum = lower_short_convolution(l)) return *sum;
  const RoutineForm form = RoutineForm::of(l.node);
  if (form.routine == Routine::projection) return lower_projection(l);
  const Syms shape = l.own_shape();
  size_t next = shape.size();
  RoutineStep step{
      form.routine, form.options(l.node), l.parameters(next, form.parameter_count), {}, {}};
  next += form.parameter_count;
  for (size_t i = 0; i < l.item.inputs.size(); ++i) {
    const ItemId input = l.item.inputs[i];
    const Expr& load = l.values.in_memory(input, l.stream, form.layout_wanted(i));
    step.inputs.push_back({load.dtype,
                           l.values[input].shape,
                           {load.buffer, load.layout.offset, load.layout.strides}});
  }

  const BufferId out = l.draft.new_buffer(shape, l.node.dtype);
  const auto add_output = [&](Dtype dtype, const Syms& extents, Sym offset) {
    step.outputs.push_back({dtype, extents, {out, offset, row_major(l.symbols, extents).strides}});
  };
  if (form.output_count == 1) {
    add_output(l.node.dtype, shape, l.symbols.zero());
  } else {
    for (size_t i = 0; i < form.output_count; ++i) {
      const OutputForm output = OutputForm::of(l.node, i);
      add_output(output.dtype, l.extents(next + 1, output.rank), l.item.parameters[next]);
      next += 1 + output.rank;
    }
  }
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
