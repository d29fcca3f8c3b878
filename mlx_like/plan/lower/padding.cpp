#include "mlx_like/plan/lower/padding.h"

#include <algorithm>

#include "mlx_like/plan/lower/matmul_parts.h"

namespace mlx_like::plan {
namespace {

/// In elements. Long lines are faster still if they start on cache lines.
constexpr int64_t kPitchMultiple = 64;
constexpr int64_t kLongLine = 512;
/// Below this many multiplications, the launches of the copies take as long as the slow product.
constexpr int64_t kMinPaddedWork = int64_t{1} << 29;
/// With a thinner factor, copying the other takes as long. A narrower output is mostly padding.
constexpr int64_t kMinWidth = 32;
/// An interleaved product reads its weights eight times, and its edges are slow.
constexpr int64_t kMinInterleavedRows = 2048;
constexpr int64_t kMinInterleavedColumns = 8192;

bool is_whole_vectors(Symbols& symbols, Sym count) {
  return symbols.is_multiple(count, kHalvesInVector);
}

bool reaches(Symbols& symbols, Sym count, int64_t least) {
  return !symbols.less(count, symbols.constant(least));
}

Syms with_pitch(Symbols& symbols, Syms shape) {
  const bool is_long = reaches(symbols, shape.back(), kLongLine);
  shape.back() = symbols.round_up(shape.back(), is_long ? kPitchMultiple : kHalvesInVector);
  return shape;
}

/// One of a step's factors, with its axes in the order of memory: the batch, lines, and their
/// elements. Where it repeats along the batch, the extent is 1.
class Factor {
 public:
  Factor(const Lowering& l, const ProductStep& step, const Access& access, Sym height, Sym width)
      : l_(l),
        dtype_(step.dtype),
        source_(access.buffer),
        is_transposed_(access.strides.back() != l.symbols.one()),
        space_(step.batch),
        layout_{access.offset, turned(access.strides)} {
    for (size_t axis = 0; axis < space_.size(); ++axis) {
      if (layout_.strides[axis] == l.symbols.zero()) space_[axis] = l.symbols.one();
    }
    space_.push_back(height);
    space_.push_back(width);
    space_ = turned(space_);
  }

  bool is_transposed() const { return is_transposed_; }

  /// Whether each line starts on a vector.
  bool is_aligned() const {
    const auto is_whole = [this](Sym count) { return is_whole_vectors(l_.symbols, count); };
    return is_whole(layout_.offset) &&
           std::all_of(layout_.strides.begin(), layout_.strides.end() - 1, is_whole);
  }

  /// An aligned copy, which zeros fill up to these extents.
  Access padded(Sym height, Sym width) const {
    Syms filled(space_.begin(), space_.end() - 2);
    filled.push_back(height);
    filled.push_back(width);
    filled = turned(filled);
    const Layout layout = row_major(l_.symbols, with_pitch(l_.symbols, filled));
    const std::optional<BufferId> known = earlier_copy(filled);
    return {known ? *known : add_copy(filled, layout), layout.offset, turned(layout.strides)};
  }

 private:
  /// Between the step's order of axes and that of memory.
  Syms turned(Syms list) const {
    if (is_transposed_) std::swap(list[list.size() - 2], list.back());
    return list;
  }

  /// Both products of a gradient read one cotangent, and share its copy.
  std::optional<BufferId> earlier_copy(const Syms& filled) const {
    Symbols& symbols = l_.symbols;
    for (const PaddedCopy& copy : l_.draft.padded_copies) {
      const Expr& load = l_.expressions[copy.load];
      if (load.buffer == source_ && load.dtype == dtype_ &&
          copy.writer == l_.draft.buffers[source_].writer &&
          l_.draft.buffers[copy.buffer].stream == l_.stream && symbols.equal(copy.space, space_) &&
          symbols.equal(copy.filled, filled) &&
          symbols.equal(load.layout.strides, layout_.strides) &&
          symbols.equal(load.layout.offset, layout_.offset)) {
        return copy.buffer;
      }
    }
    return {};
  }

  /// Where the copy joins the kernel that makes the factor, the unpadded one is never stored.
  BufferId add_copy(const Syms& filled, const Layout& layout) const {
    Symbols& symbols = l_.symbols;
    Draft& draft = l_.draft;
    const BufferId buffer = draft.new_buffer(with_pitch(symbols, filled), dtype_);
    draft.buffers[buffer].is_written_in_parts = true;
    const ExprId load = l_.expressions.load(source_, dtype_, layout_);
    draft.padded_copies.push_back({load, space_, filled, draft.buffers[source_].writer, buffer});
    draft.add_store(l_.stream, space_, 0, {buffer, layout, load}, Writes::piece);

    const ExprId zero = l_.expressions.scalar(dtype_, symbols.zero());
    Syms covered = space_;
    for (const size_t axis : {space_.size() - 1, space_.size() - 2}) {
      Syms margin = covered;
      margin[axis] = symbols.extent(symbols.subtract(filled[axis], space_[axis]));
      const Layout place{symbols.multiply(space_[axis], layout.strides[axis]), layout.strides};
      draft.add_store(l_.stream, margin, 0, {buffer, place, zero}, Writes::piece);
      covered[axis] = filled[axis];
    }
    return buffer;
  }

  const Lowering& l_;
  const Dtype dtype_;
  const BufferId source_;
  const bool is_transposed_;
  Syms space_;
  const Layout layout_;
};

/// Gives the step a new buffer, which is `room` in row-major order, and reads `shape` from it.
Value add_output(const Lowering& l, ProductStep& step, const Syms& shape, const Syms& room) {
  Syms axes = step.batch;
  axes.push_back(step.m);
  axes.push_back(room.back());
  const BufferId buffer = l.draft.new_buffer(room, step.out_dtype());
  l.draft.buffers[buffer].is_padded = room != shape;
  step.weights[0].out = {buffer, l.symbols.zero(), row_major(l.symbols, axes).strides};
  return {shape, l.expressions.load(buffer, step.out_dtype(), row_major(l.symbols, room)), {}};
}

/// A result that leaves the plan is dense, and a copy of a large one is slow beside its product.
bool repays_interleaving(const Lowering& l, const ProductStep& step) {
  return l.item.is(Walk::kHeld) && l.item.inputs.size() == 2 && step.batch.empty() &&
         reaches(l.symbols, step.m, kMinInterleavedRows) &&
         reaches(l.symbols, step.weights[0].n, kMinInterleavedColumns);
}

}  // namespace

std::optional<Value> lower_with_padding(const Lowering& l, ProductStep step, const Syms& shape) {
  Symbols& symbols = l.symbols;
  ProductStep::Weights& weights = step.weights[0];
  if (!is_half(step.dtype) ||
      !reaches(symbols, symbols.multiply(symbols.product(shape), step.k), kMinPaddedWork) ||
      step.m == symbols.one() || weights.n == symbols.one() || step.k == symbols.one()) {
    return {};
  }
  const Factor a(l, step, step.x, step.m, step.k);
  const Factor b(l, step, weights.values, step.k, weights.n);
  // Only an extent along which some matrix lies matters.
  const bool pads_m = a.is_transposed() && !is_whole_vectors(symbols, step.m);
  const bool pads_k =
      (!a.is_transposed() || b.is_transposed()) && !is_whole_vectors(symbols, step.k);
  const bool has_odd_n = !is_whole_vectors(symbols, weights.n);
  const bool copies_a = pads_m || pads_k || !a.is_aligned();
  const bool copies_b = pads_k || !b.is_aligned();
  // One matrix that stays as it is makes the product slow whatever the others are.
  if (!(copies_a || copies_b || has_odd_n) ||
      ((copies_a || has_odd_n) && !reaches(symbols, weights.n, kMinWidth)) ||
      (copies_b && !reaches(symbols, step.m, kMinWidth))) {
    return {};
  }

  if (pads_m) step.m = symbols.round_up(step.m, kHalvesInVector);
  if (pads_k) step.k = symbols.round_up(step.k, kHalvesInVector);
  if (has_odd_n && copies_b) weights.n = symbols.round_up(weights.n, kHalvesInVector);
  if (copies_a) step.x = a.padded(step.m, step.k);
  if (copies_b) weights.values = b.padded(step.k, weights.n);

  const bool has_edge = has_odd_n && !copies_b;
  if (has_edge && !a.is_transposed() && b.is_transposed() && repays_interleaving(l, step)) {
    const Value product = add_output(l, step, shape, shape);
    add_interleaved(l, step);
    return product;
  }
  Syms room = has_odd_n ? with_pitch(symbols, shape) : shape;
  // No batch is folded into the rows of a transposed factor.
  if (pads_m) room[room.size() - 2] = step.m;
  const Value product = add_output(l, step, shape, room);
  if (has_edge) {
    add_bulk_and_rest(l, step);
  } else {
    l.draft.add_step(l.stream, step);
  }
  return product;
}

}  // namespace mlx_like::plan
