#include "mlx_like/plan/passes/thin/contractions.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;
using thin::Selection;

/// A shorter sum would leave most of a block idle.
constexpr int64_t kMinDepth = 256;

}  // namespace

bool Contractor::narrow(RoutineStep& step) {
  const Selection selection = thin::selection_of(step);
  for (size_t side = 0; side < (selection == Selection::gathered ? 1 : 2); ++side) {
    Operand& large = step.inputs[side];
    const Syms& other = step.inputs[1 - side].shape;
    const bool has_segments = selection == Selection::segments;
    if ((has_segments || halves_of(large.access.buffer)) &&
        is_short_side(symbols_, other[other.size() - 2]) &&
        !symbols_.less(other.back(), symbols_.constant(kMinDepth)) &&
        (has_segments ? read_gathered_halves(step, large) : read_halves(step, large))) {
      return true;
    }
  }
  return false;
}

bool Contractor::read_halves(RoutineStep& step, Operand& large) {
  const Scaled halves = halves_of(large.access.buffer).value();
  std::optional<Access> access = in_source(large, halves.value);
  if (thin::selection_of(step) == Selection::gathered && access &&
      !is_row_major(symbols_, {access->offset, access->strides}, large.shape)) {
    access.reset();
  }
  if (!access && has_whole_vectors(large.shape, large.access))
    access = in_halves(large.access, halves.value);
  if (!access) return false;
  large = {draft_.expressions[halves.value].dtype, large.shape, *access};
  step.parameters = {halves.factor};
  return true;
}

/// The gradient of gathered matrices sorts the rows by matrix, and transposes them. The kernel that
/// does so for this step alone is left to store where they are.
bool Contractor::read_gathered_halves(RoutineStep& step, Operand& large) {
  Expressions& expressions = draft_.expressions;
  const BufferId id = large.access.buffer;
  const DraftBuffer buffer = draft_.buffers[id];
  if (!buffer.recipe || !is_settled(buffer) || readers_.others[id] != 1 ||
      !readers_.kernels[id].empty()) {
    return false;
  }
  Kernel& kernel = std::get<Kernel>(draft_.steps[buffer.writer.value()].work);
  if (kernel.stores.size() != 1 || !symbols_.equal(kernel.space, large.shape) ||
      large.access.offset != symbols_.zero() ||
      !symbols_.equal(large.access.strides, kernel.stores[0].layout.strides)) {
    return false;
  }

  std::optional<Scaled> halves = widened_halves(kernel.stores[0].value);
  const Expr gather = expressions[halves ? halves->value : kernel.stores[0].value];
  if (gather.code != Code::gather || !outlasts(gather.buffer, id) ||
      !symbols_.equal(gather.layout.strides, {symbols_.one(), symbols_.zero()})) {
    return false;
  }
  const auto [place, pitch] = without_factor(draft_, gather.inputs[0]);
  const auto moves_along_lines = [&](ExprId part) {
    return expressions[part].has_layout() && expressions[part].layout.strides[0] != symbols_.zero();
  };
  Access access{gather.buffer, gather.layout.offset, {symbols_.one(), pitch}};
  if (!halves) halves = halves_of(gather.buffer);
  if (!halves || place == gather.inputs[0] || !has_whole_vectors(large.shape, access) ||
      std::ranges::any_of(expressions.parts({place}), moves_along_lines)) {
    return false;
  }
  if (gather.dtype == float32) access = in_halves(access, halves->value);

  const Syms depth{large.shape[1]};
  const Store places{draft_.new_buffer(depth, int64), row_major(symbols_, depth),
                     expressions.viewed(place, {1}, symbols_.zero())};
  draft_.buffers[places.buffer].writer = buffer.writer;
  draft_.buffers[places.buffer].stream = buffer.stream;
  draft_.buffers[id].recipe.reset();
  kernel = {depth, 0, {places}};
  large = {expressions[halves->value].dtype, large.shape, access};
  step.parameters = {halves->factor};
  step.inputs.push_back({int64, depth, {places.buffer, symbols_.zero(), places.layout.strides}});
  return true;
}

std::optional<Scaled> Contractor::widened_halves(ExprId value) {
  const Scaled scaled = without_factor(draft_, value);
  const Expr& cast = draft_.expressions[scaled.value];
  if (!applies(cast, Op::cast) || !is_half(draft_.expressions[cast.inputs[0]].dtype)) return {};
  return Scaled{cast.inputs[0], scaled.factor};
}

std::optional<Scaled> Contractor::halves_of(BufferId wide) {
  const DraftBuffer& buffer = draft_.buffers[wide];
  return buffer.recipe && is_settled(buffer) ? widened_halves(buffer.recipe->value) : std::nullopt;
}

/// Whether the source stays as it was when the other buffer was made from it.
bool Contractor::outlasts(BufferId source, BufferId made) const {
  const DraftBuffer& buffer = draft_.buffers[source];
  return is_settled(buffer) ||
         (!buffer.on_several_streams && buffer.writer < draft_.buffers[made].writer);
}

bool Contractor::has_whole_vectors(const Syms& shape, const Access& access) {
  const size_t unit = symbols_.equal(access.strides[1], symbols_.one()) ? 1 : 0;
  const auto is_whole = [&](Sym count) { return symbols_.is_multiple(count, kHalvesInVector); };
  return symbols_.equal(access.strides[unit], symbols_.one()) && is_whole(shape[unit]) &&
         is_whole(access.strides[1 - unit]) && is_whole(access.offset);
}

/// Where a matrix that is all of a widened buffer lies, if its halves are in memory anyway.
std::optional<Access> Contractor::in_source(const Operand& matrix, ExprId halves) {
  const Expr load = draft_.expressions[halves];
  if (load.code != Code::load || !outlasts(load.buffer, matrix.access.buffer)) return {};
  const Syms& space = draft_.buffers[matrix.access.buffer].recipe.value().space;
  const AxisMap axes = matrix.access.strides[1] == symbols_.one() ? AxisMap{0, 1} : AxisMap{1, 0};
  const auto turned = [&](const Syms& list) { return pick(list, axes, symbols_.zero()); };
  const Syms shape = turned(matrix.shape);
  if (!symbols_.equal(symbols_.product(shape), symbols_.product(space)) ||
      !is_row_major(symbols_, {matrix.access.offset, turned(matrix.access.strides)}, shape)) {
    return {};
  }
  const std::optional<Layout> layout = reshaped(symbols_, load.layout, space, shape);
  if (!layout) return {};
  const Access access{load.buffer, layout->offset, turned(layout->strides)};
  return has_whole_vectors(matrix.shape, access) ? std::optional(access) : std::nullopt;
}

/// The same elements of a widened buffer, in halves that lie as it does.
Access Contractor::in_halves(const Access& access, ExprId halves) {
  const Expr load = draft_.expressions[halves];
  if (load.code == Code::load && outlasts(load.buffer, access.buffer) &&
      is_row_major(symbols_, load.layout, draft_.buffers[access.buffer].recipe.value().space) &&
      symbols_.is_multiple(load.layout.offset, kHalvesInVector)) {
    return {load.buffer, symbols_.add(access.offset, load.layout.offset), access.strides};
  }
  return {copy_of(access.buffer), access.offset, access.strides};
}

/// The kernel that writes a widened buffer stores its halves too, unless it does already.
BufferId Contractor::copy_of(BufferId wide) {
  const size_t writer = draft_.buffers[wide].writer.value();
  std::vector<Store>& stores = std::get<Kernel>(draft_.steps[writer].work).stores;
  Store copy = *std::ranges::find(stores, wide, &Store::buffer);
  copy.value = widened_halves(copy.value).value().value;
  const auto twin = std::ranges::find_if(stores, [&](const Store& store) {
    return store.value == copy.value && store.layout == copy.layout &&
           can_stand_in(draft_, store.buffer);
  });
  if (twin != stores.end()) return twin->buffer;
  const Syms space = draft_.buffers[wide].recipe.value().space;
  copy.buffer = draft_.new_buffer(space, draft_.expressions[copy.value].dtype);
  draft_.buffers[copy.buffer].writer = writer;
  draft_.buffers[copy.buffer].stream = draft_.steps[writer].stream;
  return stores.emplace_back(std::move(copy)).buffer;
}

}  // namespace mlx_like::plan
