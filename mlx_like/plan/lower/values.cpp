#include "mlx_like/plan/lower/values.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

/// Leaves room in a kernel for the op that joins its inputs, and for a few stores.
constexpr int kMaxInputSize = kMaxKernelSize - 12;

}  // namespace

bool lies(Symbols& symbols, const Expr& load, const Syms& shape, OperandLayout layout_wanted) {
  if (layout_wanted == OperandLayout::anyhow) return true;
  const int64_t vector = kVectorAlignment / static_cast<int64_t>(size_of(load.dtype));
  const Layout& layout = load.layout;
  if (!symbols.is_multiple(layout.offset, vector)) return false;
  if (layout_wanted == OperandLayout::row_major || shape.empty())
    return is_row_major(symbols, layout, shape);
  if (shape.back() != symbols.one() && !symbols.equal(layout.strides.back(), symbols.one())) {
    return false;
  }
  const bool has_whole_vectors = symbols.is_multiple(shape.back(), vector);
  return std::all_of(layout.strides.begin(), layout.strides.end() - 1, [&](Sym stride) {
    return !symbols.less(stride, symbols.zero()) &&
           (!has_whole_vectors || symbols.is_multiple(stride, vector));
  });
}

void Values::define(Value value) {
  const auto id = static_cast<ItemId>(slots_.size());
  const Item& item = items_[id];
  count_readers(value.expr, +1);
  slots_.push_back({std::move(value), item.uses});

  // A held value is never let go, so nothing overwrites what it reads.
  const auto let_go_if_unused = [this](ItemId unused) {
    if (slots_[unused].uses_left == 0 && !items_[unused].is(Walk::kHeld)) {
      count_readers(slots_[unused].value.expr, -1);
    }
  };
  for (const ItemId input : item.inputs) {
    --slots_[input].uses_left;
    let_go_if_unused(input);
  }

  const Stream& stream = item.node->stream;
  if (item.is(Walk::kHeld)) {
    if (draft_.buffers[in_memory(id, stream).buffer].is_padded) in_row_major(id, stream);
    const Expr& load = expr_of(id);
    draft_.results.push_back({item.origin, load.buffer, load.layout});
  } else if (item.uses > 1 && !draft_.expressions.cost({(*this)[id].expr}).is_cheap() &&
             !splits_.is_split(id, (*this)[id].shape, draft_.symbols)) {
    in_memory(id, stream);
  }
  let_go_if_unused(id);
}

const Value& Values::on(ItemId id, const Stream& stream) {
  const Value& value = slots_[id].value;
  if (value.stream && *value.stream != stream) in_memory(id, stream);
  return value;
}

/// Widening is exact, so the CPU may do it for a GPU that has just stored the narrow value. Half
/// the bytes cross the bus then, as do those of a gradient under mixed precision.
bool Values::crosses_narrow(ItemId id, Device device) {
  const Value& value = slots_[id].value;
  const Expr& cast = expr_of(id);
  if (device.type != Device::cpu || !value.stream || value.stream->device.type != Device::gpu ||
      cast.code != Expr::Code::apply || cast.op != Op::cast || cast.dtype != float32) {
    return false;
  }
  const Expr& load = draft_.expressions[cast.inputs[0]];
  if (load.code != Expr::Code::load || !is_half(load.dtype)) return false;
  const DraftBuffer& buffer = draft_.buffers[load.buffer];
  Symbols& symbols = draft_.symbols;
  const Sym bytes = symbols.multiply(symbols.product(value.shape),
                                     symbols.constant(static_cast<int64_t>(size_of(load.dtype))));
  return buffer.writer && draft_.steps[*buffer.writer].stream == value.stream &&
         !buffer.is_written_in_parts && symbols.equal(buffer.bytes, bytes) &&
         is_row_major(symbols, load.layout, value.shape);
}

ExprId Values::broadcast(ItemId id, const Stream& stream, const Syms& shape, const AxisMap& axes) {
  Symbols& symbols = draft_.symbols;
  const Value& value = crosses_narrow(id, stream.device) ? (*this)[id] : on(id, stream);
  compact_for(id, stream.device);
  if (value.shape == shape && axes == trailing_axes(shape.size(), shape.size())) return value.expr;
  const Syms aligned = pick(value.shape, axes, symbols.one());
  bool repeats = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    repeats |= aligned[axis] == symbols.one() && shape[axis] != symbols.one();
  }
  if (repeats && !draft_.expressions.cost({value.expr}).is_cheap()) in_memory(id, stream);
  if (axes == trailing_axes(value.shape.size(), value.shape.size())) return value.expr;
  return draft_.expressions.viewed(value.expr, axes, symbols.zero());
}

void Values::make_room_for(const SmallVector<ItemId, 3>& inputs, const Stream& stream) {
  const auto size_of_input = [this](ItemId id) {
    return draft_.expressions.cost({(*this)[id].expr}).size;
  };
  int apart = 0;
  for (const ItemId input : inputs) apart += size_of_input(input);
  for (size_t round = 0; apart > kMaxInputSize && round < inputs.size(); ++round) {
    SmallVector<ExprId> all;
    for (const ItemId input : inputs) all.push_back((*this)[input].expr);
    if (draft_.expressions.cost(all).size <= kMaxInputSize) break;
    in_memory(
        *std::max_element(inputs.begin(), inputs.end(),
                          [&](ItemId a, ItemId b) { return size_of_input(a) < size_of_input(b); }),
        stream);
  }
  if (stream.device.type != Device::gpu) return;
  // Storing an input helps only if it gathers several buffers into one.
  for (const ItemId input : inputs) {
    if (draft_.expressions.cost({(*this)[input].expr}).loads < 2) continue;
    SmallVector<BufferId> touched;
    for (const ItemId any : inputs) {
      for (const BufferId source : draft_.sources_of((*this)[any].expr)) touched.push_back(source);
    }
    if (draft_.fit_in_one_kernel(stream.device, std::move(touched))) return;
    in_memory(input, stream);
  }
}

const Expr& Values::in_memory(ItemId id, const Stream& stream) {
  if (!is_stored(id)) store_on(id, (*this)[id].stream.value_or(stream));
  return expr_of(id);
}

const Expr& Values::in_row_major(ItemId id, const Stream& stream) {
  const Expr& load = in_memory(id, stream);
  if (!is_row_major(draft_.symbols, load.layout, (*this)[id].shape)) store_on(id, stream);
  return expr_of(id);
}

const Expr& Values::in_memory(ItemId id, const Stream& stream, OperandLayout layout_wanted) {
  if (!lies(draft_.symbols, in_memory(id, stream), (*this)[id].shape, layout_wanted))
    store_on(id, stream);
  return expr_of(id);
}

BufferId Values::to_overwrite(ItemId target, const SmallVector<ItemId, 3>& others,
                              const Stream& stream) {
  Symbols& symbols = draft_.symbols;
  const Value& value = on(target, stream);
  const Sym bytes =
      symbols.multiply(symbols.product(value.shape),
                       symbols.constant(static_cast<int64_t>(size_of(expr_of(target).dtype))));
  const auto is_free = [&](const Expr& load) {
    const DraftBuffer& buffer = draft_.buffers[load.buffer];
    return buffer.disposable && !buffer.on_several_streams &&
           buffer.stream.value_or(stream) == stream && slots_[target].uses_left == 1 &&
           !items_[target].is(Walk::kHeld) && symbols.equal(buffer.bytes, bytes) &&
           is_row_major(symbols, load.layout, value.shape);
  };

  if (is_stored(target)) {
    const BufferId own = expr_of(target).buffer;
    if (is_free(expr_of(target))) {
      // What the update reads from its target must be set aside before the first write.
      for (const ItemId other : others) {
        if (reads(other, own) && !items_[other].is(Walk::kHeld)) store_on(other, stream);
      }
      if (draft_.buffers[own].live_readers == 1) {
        ++draft_.in_place_updates;
        draft_.buffers[own].is_written_in_parts = true;
        return own;
      }
    }
    draft_.copied_bytes = symbols.add(draft_.copied_bytes, bytes);
  }
  const BufferId copy = draft_.expressions[store(value.expr, value.shape, stream)].buffer;
  draft_.buffers[copy].is_written_in_parts = true;
  return copy;
}

ExprId Values::store(ExprId expr, const Syms& shape, const Stream& stream) {
  const Dtype dtype = draft_.expressions[expr].dtype;
  const BufferId buffer = draft_.new_buffer(shape, dtype);
  const Layout layout = row_major(draft_.symbols, shape);
  draft_.add_store(stream, shape, 0, {buffer, layout, expr}, Writes::whole);
  return draft_.expressions.load(buffer, dtype, layout);
}

bool Values::is_empty(const Syms& shape) const {
  return std::find(shape.begin(), shape.end(), draft_.symbols.zero()) != shape.end();
}

void Values::store_on(ItemId id, const Stream& stream) {
  Value& value = slots_[id].value;
  const ExprId load = store(value.expr, value.shape, stream);
  // A held value has been promised its first place, and keeps a claim on that too.
  if (!is_stored(id) || !items_[id].is(Walk::kHeld)) count_readers(value.expr, -1);
  count_readers(load, +1);
  value.expr = load;
}

/// A transfer moves a whole buffer. So a small view of what this plan makes on another device is
/// first copied out there.
void Values::compact_for(ItemId id, Device device) {
  if (!is_stored(id)) return;
  const DraftBuffer& buffer = draft_.buffers[expr_of(id).buffer];
  if (!buffer.writer) return;
  const Stream producer = draft_.steps[*buffer.writer].stream;
  if (producer.device == device) return;
  Symbols& symbols = draft_.symbols;
  const Sym twice_the_view =
      symbols.multiply(symbols.product((*this)[id].shape),
                       symbols.constant(2 * static_cast<int64_t>(size_of(expr_of(id).dtype))));
  if (symbols.less(twice_the_view, buffer.bytes)) store_on(id, producer);
}

bool Values::reads(ItemId id, BufferId buffer) {
  const SmallVector<BufferId> sources = draft_.sources_of((*this)[id].expr);
  return std::find(sources.begin(), sources.end(), buffer) != sources.end();
}

void Values::count_readers(ExprId expr, int change) {
  for (const BufferId source : draft_.sources_of(expr))
    draft_.buffers[source].live_readers += change;
}

}  // namespace mlx_like::plan
