#include "mlx_like/plan/passes/product_fusion.h"

#include <algorithm>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/routine.h"

namespace mlx_like::plan {
namespace {

using Code = Instruction::Code;
using Selection = WeightSelection;

/// A step moves past no more others than this, which bounds the search and its results' lives.
constexpr size_t kMaxDistance = 16;

bool is_fusible(const ProductStep& step) {
  const Selection selection = step.options.selection;
  return is_half(step.dtype) && step.options.along_k &&
         (selection == Selection::shared || selection == Selection::gathered);
}

/// The buffers that a step reads and writes.
struct Footprint {
  template <class AnyStep>
  explicit Footprint(const AnyStep& step) {
    for_each_access(step, [&](const Access& access, Use use) {
      (use == Use::read ? read : written).push_back(access.buffer);
    });
  }

  bool reads(BufferId id) const { return std::ranges::find(read, id) != read.end(); }
  bool writes(BufferId id) const { return std::ranges::find(written, id) != written.end(); }

  /// Whether it writes something that the other touches.
  bool disturbs(const Footprint& other) const {
    return std::ranges::any_of(written,
                               [&](BufferId id) { return other.reads(id) || other.writes(id); });
  }

  SmallVector<BufferId, 16> read, written;
};

class ProductFuser {
 public:
  ProductFuser(Draft& draft, std::vector<PlacedStep>& steps, size_t first)
      : draft_(draft), symbols_(draft.symbols), steps_(steps), first_(first), gone_(steps.size()) {}

  void run() {
    bool has_any = false;
    for_each_product([&](size_t) { has_any = true; });
    if (!has_any) return;
    count_readers();
    // A pair's epilogue spares the most. One product's comes last, as it would part siblings.
    for_each_product([this](size_t at) { take_epilogue(at, /*of_pair=*/true); });
    for_each_product([this](size_t at) { take_siblings(at); });
    for_each_product([this](size_t at) { take_epilogue(at, /*of_pair=*/false); });
    for_each_product([this](size_t at) { take_prologue(at); });
    drop_gone_steps();
  }

 private:
  template <class Kind>
  Kind* step_at(size_t at) {
    return gone_[at] ? nullptr : std::get_if<Kind>(&std::get<Step>(steps_[at].step));
  }

  template <class Visit>
  void for_each_product(const Visit& visit) {
    for (size_t at = first_; at < steps_.size(); ++at) {
      const ProductStep* step = step_at<ProductStep>(at);
      if (step != nullptr && is_fusible(*step)) visit(at);
    }
  }

  size_t reach_from(size_t at) const { return std::min(steps_.size(), at + 1 + kMaxDistance); }

  void count_readers() {
    readers_.resize(draft_.buffers.size());
    writers_.resize(draft_.buffers.size());
    for (const PlacedStep& placed : steps_) {
      for_each_access(placed.step, [&](const Access& access, Use use) {
        ++(use == Use::read ? readers_ : writers_)[access.buffer];
      });
    }
    for (const Result& result : draft_.results) ++readers_[result.buffer];
    for (const BufferId buffer : draft_.kept) ++readers_[buffer];
  }

  /// Whether the step may change places with all those strictly between the two positions.
  bool can_pass(const Footprint& mover, size_t from, size_t to, size_t companion) const {
    for (size_t at = from + 1; at < to; ++at) {
      if (gone_[at] || at == companion) continue;
      const Footprint other(steps_[at].step);
      if (mover.disturbs(other) || other.disturbs(mover)) return false;
    }
    return true;
  }

  bool fits(const ProductStep& step) {
    SmallVector<BufferId> touched;
    for_each_access(step, [&](const Access& access, Use) { touched.push_back(access.buffer); });
    return draft_.fit_in_one_kernel(steps_[first_].stream.device, std::move(touched));
  }

  /// Each use of indices checks them anew, into a status word of its own.
  bool are_same_value(ExprId first, ExprId second) const {
    const Expr& a = draft_.expressions[first];
    const Expr& b = draft_.expressions[second];
    if (a.reads_memory() && (a.buffer != b.buffer || draft_.buffers[a.buffer].is_written_in_parts))
      return false;
    const auto is_same = [&](ExprId x, ExprId y) { return are_same_value(x, y); };
    return a.code == b.code && a.dtype == b.dtype && a.op == b.op && are_same_layout(a, b) &&
           std::ranges::equal(a.inputs, b.inputs, is_same);
  }

  bool are_same_layout(const Expr& a, const Expr& b) const {
    return symbols_.equal(a.layout.offset, b.layout.offset) &&
           a.layout.strides.size() == b.layout.strides.size() &&
           symbols_.equal(a.layout.strides, b.layout.strides);
  }

  bool have_same_recipe(BufferId a, BufferId b) const {
    const DraftBuffer& first = draft_.buffers[a];
    const DraftBuffer& second = draft_.buffers[b];
    return first.recipe && second.recipe && !first.is_written_in_parts &&
           !second.is_written_in_parts &&
           draft_.expressions.cost({first.recipe->value}).size <= kMaxComparedSize &&
           symbols_.equal(first.recipe->space, second.recipe->space) &&
           are_same_value(first.recipe->value, second.recipe->value);
  }

  bool are_same(const ProductStep::Selector& a, const ProductStep::Selector& b) const {
    return (a.indices.buffer == b.indices.buffer ||
            have_same_recipe(a.indices.buffer, b.indices.buffer)) &&
           symbols_.equal({a.x_matrices, a.indices.offset}, {b.x_matrices, b.indices.offset});
  }

  /// The later step, made to share the earlier one's selector, if it differs only in its weights.
  std::optional<ProductStep> as_sibling(const ProductStep& earlier, size_t later) {
    const ProductStep* step = step_at<ProductStep>(later);
    if (step == nullptr || step->epilogue || step->weights.size() > 1 ||
        step->x.buffer != earlier.x.buffer || step->dtype != earlier.dtype ||
        step->widens != earlier.widens || words_of(step->options) != words_of(earlier.options) ||
        !symbols_.equal(step->batch, earlier.batch) ||
        !symbols_.equal({step->m, step->k, step->x.offset},
                        {earlier.m, earlier.k, earlier.x.offset}) ||
        (step->selector && earlier.selector && !are_same(*step->selector, *earlier.selector))) {
      return {};
    }
    ProductStep sibling = *step;
    sibling.selector = earlier.selector;
    return sibling;
  }

  void take_siblings(size_t at) {
    ProductStep& step = *step_at<ProductStep>(at);
    if (step.epilogue) return;
    for (size_t later = at + 1; later < reach_from(at); ++later) {
      if (step.weights.size() == ProductStep::kMaxWeights) return;
      const std::optional<ProductStep> sibling = as_sibling(step, later);
      if (!sibling) continue;
      const Footprint footprint(*sibling);
      if (Footprint(step).disturbs(footprint) || !can_pass(footprint, at, later, at)) continue;
      step.weights.push_back(sibling->weights[0]);
      gone_[later] = fits(step);
      if (!gone_[later]) step.weights.pop_back();
    }
  }

  /// Of each output.
  Sym rows_of(const ProductStep& step) const {
    return symbols_.multiply(symbols_.product(step.batch), step.m);
  }

  /// Whether the kernel's rows run across a few gathered products of one row each, as a sum over a
  /// token's experts does.
  bool reduces_products(const FusedStep& kernel, const ProductStep& step) const {
    return kernel.program->reduced_rank == 1 && step.selector &&
           symbols_.equal(step.m, symbols_.one()) &&
           symbols_.equal(kernel.extents[kernel.extents.size() - 2], step.weights[0].n) &&
           !symbols_.less(symbols_.constant(ProductStep::kFewRows), rows_of(step));
  }

  /// Whether the kernel's points lie in the operand in row-major order, once an axis that it
  /// reduces has changed places with the one before.
  bool is_in_order(const FusedStep& kernel, const Access& access) const {
    Syms extents = kernel.extents;
    Layout layout{access.offset, access.strides};
    if (kernel.program->reduced_rank > 0) {
      std::swap(extents.back(), extents[extents.size() - 2]);
      std::swap(layout.strides.back(), layout.strides[extents.size() - 2]);
    }
    return is_row_major(symbols_, layout, extents);
  }

  /// How many of its loads read the output point by point, or zero if it uses it in any other way.
  int pointwise_loads(const FusedStep& kernel, const ProductStep& step,
                      const ProductStep::Weights& weights) const {
    int count = 0;
    for (const Instruction& i : kernel.program->instructions) {
      const bool has_memory =
          i.code == Code::load || i.code == Code::gather || i.code == Code::store;
      if (!has_memory || kernel.operands[i.slot].buffer != weights.out.buffer) continue;
      const Access& access = kernel.operands[i.slot];
      if (i.code != Code::load || i.per_row || i.dtype != step.out_dtype() ||
          !symbols_.equal(access.offset, weights.out.offset) || !is_in_order(kernel, access)) {
        return 0;
      }
      ++count;
    }
    const bool covers = count > 0 && symbols_.equal(symbols_.product(kernel.extents),
                                                    symbols_.multiply(rows_of(step), weights.n));
    return covers ? count : 0;
  }

  /// The products move down to the first kernel that reads the output.
  void take_epilogue(size_t at, bool of_pair) {
    const ProductStep& alone = *step_at<ProductStep>(at);
    if (alone.epilogue || alone.weights.size() > 1) return;
    const BufferId out = alone.weights[0].out.buffer;
    size_t reader = at + 1;
    const auto reads_output = [&] {
      return !gone_[reader] && Footprint(steps_[reader].step).reads(out);
    };
    while (reader < reach_from(at) && !reads_output()) ++reader;
    const FusedStep* kernel = reader < reach_from(at) ? step_at<FusedStep>(reader) : nullptr;
    if (kernel == nullptr) return;
    if (kernel->program->reduced_rank > 0 && (of_pair || !reduces_products(*kernel, alone))) {
      return;
    }
    const Footprint footprint(*kernel);

    ProductStep step = alone;
    size_t partner = at;
    if (of_pair) {
      std::optional<ProductStep> second;
      while (!second || !footprint.reads(second->weights[0].out.buffer)) {
        if (++partner == reader) return;
        second = as_sibling(alone, partner);
      }
      if (Footprint(alone).disturbs(Footprint(*second)) ||
          !can_pass(Footprint(*second), partner, reader, at) ||
          !symbols_.equal(second->weights[0].n, alone.weights[0].n)) {
        return;
      }
      step.weights.push_back(second->weights[0]);
    }
    if (footprint.disturbs(Footprint(step)) || !can_pass(Footprint(alone), at, reader, partner))
      return;
    step.keeps_outputs = false;
    for (const ProductStep::Weights& weights : step.weights) {
      const int loads = pointwise_loads(*kernel, step, weights);
      if (loads == 0) return;
      const BufferId output = weights.out.buffer;
      step.keeps_outputs |= readers_[output] > loads || writers_[output] > 1;
    }
    step.epilogue = *kernel;
    if (!fits(step)) return;
    gone_[at] = gone_[partner] = true;
    steps_[reader].step = Step(std::move(step));
  }

  /// A row that it reduces must keep the threads of a block busy.
  bool is_small(const FusedStep& kernel) const {
    const Syms row(kernel.extents.end() - kernel.program->reduced_rank, kernel.extents.end());
    return !symbols_.less(symbols_.constant(ProductStep::kMaxProloguePoints),
                          symbols_.product(kernel.extents)) &&
           (row.empty() ||
            !symbols_.less(symbols_.product(row), symbols_.constant(kMinPrologueRow)));
  }

  /// The kernel that makes x moves down to the products.
  void take_prologue(size_t at) {
    ProductStep& step = *step_at<ProductStep>(at);
    const BufferId x = step.x.buffer;
    if (draft_.buffers[x].leaf || writers_[x] != 1) return;
    const size_t least = std::max(first_ + kMaxDistance, at) - kMaxDistance;
    size_t writer = at;
    do {
      if (writer-- == least) return;
    } while (gone_[writer] || !Footprint(steps_[writer].step).writes(x));
    const FusedStep* kernel = step_at<FusedStep>(writer);
    if (kernel == nullptr || !is_small(*kernel)) return;

    const Sym rows =
        step.selector ? symbols_.multiply(step.selector->x_matrices, step.m) : rows_of(step);
    const Sym bytes = symbols_.product(
        {rows, step.k, symbols_.constant(static_cast<int64_t>(size_of(step.dtype)))});
    const Footprint rest(step);
    Footprint footprint(*kernel);
    if (!can_pass(footprint, writer, at, at) || rest.disturbs(footprint) ||
        std::ranges::count(rest.read, x) != 1 || !symbols_.equal(draft_.buffers[x].bytes, bytes)) {
      return;
    }
    footprint.written.erase(std::ranges::find(footprint.written, x));
    // Every block runs it, so it must not store what it reads.
    const auto is_read = [&](BufferId id) { return footprint.reads(id); };
    if (footprint.disturbs(rest) || std::ranges::any_of(footprint.written, is_read)) return;
    step.prologue = *kernel;
    if (!fits(step)) return step.prologue.reset();
    // Each of the weights was a reader of its own when they were counted.
    step.keeps_x = readers_[x] > std::ssize(step.weights);
    gone_[writer] = true;
  }

  void drop_gone_steps() {
    size_t count = first_;
    for (size_t at = first_; at < steps_.size(); ++at) {
      if (gone_[at]) continue;
      if (count != at) steps_[count] = std::move(steps_[at]);
      ++count;
    }
    steps_.erase(steps_.begin() + static_cast<ptrdiff_t>(count), steps_.end());
  }

  static constexpr int kMaxComparedSize = 24;
  static constexpr int64_t kMinPrologueRow = 64;

  Draft& draft_;
  Symbols& symbols_;
  std::vector<PlacedStep>& steps_;
  const size_t first_;
  std::vector<bool> gone_;
  /// For each buffer, how many accesses read it, or results hold it, and how many write it.
  std::vector<int> readers_, writers_;
};

}  // namespace

void fuse_products(Draft& draft, std::vector<PlacedStep>& steps) {
  if (steps.empty() || !backend_of(steps.back().stream.device).product_capabilities().fuses) return;
  size_t first = steps.size();
  while (first > 0 && steps[first - 1].stream == steps.back().stream &&
         std::holds_alternative<Step>(steps[first - 1].step)) {
    --first;
  }
  ProductFuser(draft, steps, first).run();
}

}  // namespace mlx_like::plan
