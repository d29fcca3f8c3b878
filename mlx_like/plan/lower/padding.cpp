#include "mlx_like/plan/lower/padding.h"

#include <algorithm>

namespace mlx_like::plan {
namespace {

/// In elements. Lines of whole cache lines are faster still than lines of whole vectors.
constexpr int64_t kPitchMultiple = 64;
/// Below this many multiplications, a copy's launch takes as long as the slow product.
constexpr int64_t kMinPaddedWork = int64_t{1} << 27;
/// With a thinner factor, copying the other takes as long. A narrower output is mostly padding.
constexpr int64_t kMinWidth = 32;

/// One of a step's factors, with its axes in the order of memory: the batch, lines, and their
/// elements. Where it repeats along the batch, the extent is 1.
struct Factor {
  Factor(Symbols& symbols, const MatmulStep& step, Access& access, Sym height, Sym width)
      : access(access),
        is_transposed(access.strides.back() != symbols.one()),
        space(step.batch),
        layout{access.offset, access.strides} {
    for (size_t axis = 0; axis < space.size(); ++axis) {
      if (layout.strides[axis] == symbols.zero()) space[axis] = symbols.one();
    }
    space.push_back(height);
    space.push_back(width);
    turn(space);
    turn(layout.strides);
  }

  /// Between the step's order of axes and that of memory.
  void turn(Syms& list) const {
    if (is_transposed) std::swap(list[list.size() - 2], list.back());
  }

  Access& access;
  const bool is_transposed;
  Syms space;
  Layout layout;
};

class Padder {
 public:
  Padder(const Lowering& l, Dtype dtype) : l_(l), symbols_(l.symbols), dtype_(dtype) {}

  bool is_whole_vectors(Sym count, Dtype dtype) const {
    return symbols_.is_multiple(count, kVectorAlignment / static_cast<int64_t>(size_of(dtype)));
  }

  bool is_aligned(const Factor& factor) const {
    const auto is_whole = [&](Sym count) { return is_whole_vectors(count, dtype_); };
    const Syms& strides = factor.layout.strides;
    return is_whole(factor.layout.offset) &&
           std::all_of(strides.begin(), strides.end() - 1, is_whole);
  }

  bool reaches(Sym count, int64_t least) const {
    return !symbols_.less(count, symbols_.constant(least));
  }

  Syms padded(Syms shape) const {
    shape.back() = symbols_.round_up(shape.back(), kPitchMultiple);
    return shape;
  }

  void pad(const Factor& factor) const {
    const Layout layout = row_major(symbols_, padded(factor.space));
    factor.access = {copy_of(factor, layout), layout.offset, layout.strides};
    factor.turn(factor.access.strides);
  }

 private:
  /// Both products of a gradient read one cotangent, and share its copy. Where that joins the
  /// kernel that makes the cotangent, the unpadded one is never stored.
  BufferId copy_of(const Factor& factor, const Layout& layout) const {
    const BufferId source = factor.access.buffer;
    const std::optional<size_t> writer = l_.draft.buffers[source].writer;
    for (const PaddedCopy& copy : l_.draft.padded_copies) {
      const Expr& load = l_.expressions[copy.load];
      if (load.buffer == source && load.dtype == dtype_ && copy.writer == writer &&
          l_.draft.buffers[copy.buffer].stream == l_.stream &&
          symbols_.equal(copy.space, factor.space) &&
          symbols_.equal(load.layout.strides, factor.layout.strides) &&
          symbols_.equal(load.layout.offset, factor.layout.offset)) {
        return copy.buffer;
      }
    }
    const BufferId buffer = l_.draft.new_buffer(padded(factor.space), dtype_);
    const ExprId load = l_.expressions.load(source, dtype_, factor.layout);
    l_.draft.buffers[buffer].is_written_in_parts = true;
    l_.draft.add_store(l_.stream, factor.space, 0, {buffer, layout, load}, Writes::piece);
    l_.draft.padded_copies.push_back({load, factor.space, writer, buffer});
    return buffer;
  }

  const Lowering& l_;
  Symbols& symbols_;
  const Dtype dtype_;
};

}  // namespace

std::optional<Value> lower_with_padding(const Lowering& l, MatmulStep step, const Syms& shape) {
  Symbols& symbols = l.symbols;
  const Padder padder(l, step.dtype);
  if (l.stream.device.type != Device::gpu || !is_half(step.dtype) ||
      !padder.reaches(symbols.multiply(symbols.product(shape), step.k), kMinPaddedWork) ||
      step.m == symbols.one() || step.n == symbols.one() || step.k == symbols.one()) {
    return {};
  }
  const Factor a(symbols, step, step.a, step.m, step.k);
  const Factor b(symbols, step, step.b, step.k, step.n);
  const bool pads_a = !padder.is_aligned(a);
  const bool pads_b = !padder.is_aligned(b);
  const bool pads_out = !padder.is_whole_vectors(step.n, step.out_dtype());
  // One matrix that stays unaligned makes the product slow whatever the others are.
  if (!(pads_a || pads_b || pads_out) || (pads_a && !padder.reaches(step.n, kMinWidth)) ||
      (pads_b && !padder.reaches(step.m, kMinWidth)) ||
      (pads_out && !padder.reaches(step.n, kMinWidth))) {
    return {};
  }
  if (pads_a) padder.pad(a);
  if (pads_b) padder.pad(b);

  const Syms room = pads_out ? padder.padded(shape) : shape;
  Syms axes = step.batch;
  axes.push_back(step.m);
  axes.push_back(room.back());
  const BufferId buffer = l.draft.new_buffer(room, step.out_dtype());
  step.out = {buffer, symbols.zero(), row_major(symbols, axes).strides};
  l.draft.add_step(l.stream, step);
  return Value{shape, l.expressions.load(buffer, step.out_dtype(), row_major(symbols, room)), {}};
}

}  // namespace mlx_like::plan
