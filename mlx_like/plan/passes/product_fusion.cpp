#include "mlx_like/plan/passes/product_fusion.h"

#include <algorithm>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/routines/projection.h"

namespace mlx_like::plan {
namespace {

using Code = Instruction::Code;
using projection::Selection;

/// A step moves past no more others than this, which bounds the search and its results' lives.
constexpr size_t kMaxDistance = 16;

projection::Options options_of(const RoutineStep& step) {
  return options_from<projection::Options>(step.options);
}

bool is_fusible(const RoutineStep& step) {
  if (step.routine != Routine::projection) return false;
  const projection::Options options = options_of(step);
  const bool has_biases =
      options.format.is_dense() && options.selection == Selection::shared && step.inputs.size() > 2;
  return is_half(step.inputs[0].dtype) && options.along_k &&
         options.selection != Selection::segments && !has_biases;
}

BufferId x_of(const ProductStep& step) { return step.projections[0].inputs[0].access.buffer; }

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
    if (!start_products()) return;
    count_readers();
    // A pair's epilogue spares the most. One product's comes last, as it would part siblings.
    for_each_product([this](size_t at) { take_epilogue(at, /*of_pair=*/true); });
    for_each_product([this](size_t at) { take_siblings(at); });
    for_each_product([this](size_t at) { take_epilogue(at, /*of_pair=*/false); });
    for_each_product([this](size_t at) { take_prologue(at); });
    finish();
  }

 private:
  template <class Kind>
  Kind* step_at(size_t at) {
    return gone_[at] ? nullptr : std::get_if<Kind>(&std::get<Step>(steps_[at].step));
  }

  template <class Visit>
  void for_each_product(const Visit& visit) {
    for (size_t at = first_; at < steps_.size(); ++at) {
      if (step_at<ProductStep>(at) != nullptr) visit(at);
    }
  }

  size_t reach_from(size_t at) const { return std::min(steps_.size(), at + 1 + kMaxDistance); }

  bool start_products() {
    bool has_any = false;
    for (size_t at = first_; at < steps_.size(); ++at) {
      RoutineStep* routine = step_at<RoutineStep>(at);
      if (routine == nullptr || !is_fusible(*routine)) continue;
      steps_[at].step = Step(ProductStep{{}, {std::move(*routine)}, {}});
      has_any = true;
    }
    return has_any;
  }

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

  bool are_same(const RoutineStep::Operand& a, const RoutineStep::Operand& b) const {
    const auto is_same_recipe = [&] {
      const DraftBuffer& first = draft_.buffers[a.access.buffer];
      const DraftBuffer& second = draft_.buffers[b.access.buffer];
      return first.recipe && second.recipe && !first.is_written_in_parts &&
             !second.is_written_in_parts &&
             draft_.expressions.cost({first.recipe->value}).size <= kMaxComparedSize &&
             first.recipe->space.size() == second.recipe->space.size() &&
             symbols_.equal(first.recipe->space, second.recipe->space) &&
             are_same_value(first.recipe->value, second.recipe->value);
    };
    return a.dtype == b.dtype && a.shape.size() == b.shape.size() &&
           (a.access.buffer == b.access.buffer || (a.dtype == int64 && is_same_recipe())) &&
           symbols_.equal(a.shape, b.shape) && symbols_.equal(a.access.offset, b.access.offset);
  }

  /// The projection of the later step, made to share the earlier one's x and selector, if it can.
  std::optional<RoutineStep> as_sibling(const ProductStep& earlier, size_t later) {
    const ProductStep* step = step_at<ProductStep>(later);
    if (step == nullptr || step->epilogue || step->projections.size() > 1) return {};
    const RoutineStep& model = earlier.projections[0];
    RoutineStep sibling = step->projections[0];
    if (sibling.options != model.options || sibling.outputs[0].dtype != model.outputs[0].dtype ||
        !are_same(sibling.inputs[0], model.inputs[0])) {
      return {};
    }
    if (options_of(model).selection == Selection::gathered) {
      if (!are_same(sibling.inputs.back(), model.inputs.back())) return {};
      sibling.inputs.back() = model.inputs.back();
    }
    return sibling;
  }

  void take_siblings(size_t at) {
    ProductStep& step = *step_at<ProductStep>(at);
    if (step.epilogue) return;
    for (size_t later = at + 1; later < reach_from(at); ++later) {
      if (step.projections.size() == projection::kMaxSiblings) return;
      std::optional<RoutineStep> sibling = as_sibling(step, later);
      if (!sibling) continue;
      const Footprint footprint(*sibling);
      if (Footprint(step).disturbs(footprint) || !can_pass(footprint, at, later, at)) continue;
      step.projections.push_back(std::move(*sibling));
      gone_[later] = fits(step);
      if (!gone_[later]) step.projections.pop_back();
    }
  }

  /// Whether the kernel's rows run across a few gathered products of one row each, as a sum over a
  /// token's experts does.
  bool reduces_products(const FusedStep& kernel, const RoutineStep& projection) const {
    const Syms& shape = projection.outputs[0].shape;
    const size_t rank = kernel.extents.size();
    return kernel.program->reduced_rank == 1 &&
           options_of(projection).selection == Selection::gathered &&
           symbols_.equal(shape[shape.size() - 2], symbols_.one()) &&
           symbols_.equal(kernel.extents[rank - 2], shape.back()) &&
           !symbols_.less(symbols_.constant(projection::kFewRows),
                          symbols_.product(Syms(shape.begin(), shape.end() - 1)));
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
  int pointwise_loads(const FusedStep& kernel, const RoutineStep::Operand& output) const {
    int count = 0;
    for (const Instruction& i : kernel.program->instructions) {
      const bool has_memory =
          i.code == Code::load || i.code == Code::gather || i.code == Code::store;
      if (!has_memory || kernel.operands[i.slot].buffer != output.access.buffer) continue;
      const Access& access = kernel.operands[i.slot];
      if (i.code != Code::load || i.per_row || i.dtype != output.dtype ||
          !symbols_.equal(access.offset, output.access.offset) || !is_in_order(kernel, access)) {
        return 0;
      }
      ++count;
    }
    const bool covers = count > 0 && symbols_.equal(symbols_.product(kernel.extents),
                                                    symbols_.product(output.shape));
    return covers ? count : 0;
  }

  /// The products move down to the first kernel that reads the output.
  void take_epilogue(size_t at, bool of_pair) {
    const ProductStep& alone = *step_at<ProductStep>(at);
    if (alone.epilogue || alone.projections.size() > 1) return;
    const BufferId out = alone.projections[0].outputs[0].access.buffer;
    size_t reader = at + 1;
    const auto reads_output = [&] {
      return !gone_[reader] && Footprint(steps_[reader].step).reads(out);
    };
    while (reader < reach_from(at) && !reads_output()) ++reader;
    const FusedStep* kernel = reader < reach_from(at) ? step_at<FusedStep>(reader) : nullptr;
    if (kernel == nullptr) return;
    if (kernel->program->reduced_rank > 0 &&
        (of_pair || !reduces_products(*kernel, alone.projections[0]))) {
      return;
    }
    const Footprint footprint(*kernel);

    ProductStep step = alone;
    size_t partner = at;
    if (of_pair) {
      while (step.projections.size() == 1 && ++partner < reader) {
        std::optional<RoutineStep> sibling = as_sibling(alone, partner);
        if (sibling && footprint.reads(sibling->outputs[0].access.buffer))
          step.projections.push_back(std::move(*sibling));
      }
      if (partner == reader) return;
      const RoutineStep& second = step.projections[1];
      if (Footprint(alone).disturbs(Footprint(second)) ||
          !can_pass(Footprint(second), partner, reader, at) ||
          !symbols_.equal(second.outputs[0].shape.back(),
                          alone.projections[0].outputs[0].shape.back())) {
        return;
      }
    }
    if (footprint.disturbs(Footprint(step)) || !can_pass(Footprint(alone), at, reader, partner))
      return;
    step.keeps_outputs = false;
    for (const RoutineStep& projection : step.projections) {
      const int loads = pointwise_loads(*kernel, projection.outputs[0]);
      if (loads == 0) return;
      const BufferId output = projection.outputs[0].access.buffer;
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
    return !symbols_.less(symbols_.constant(projection::kMaxProloguePoints),
                          symbols_.product(kernel.extents)) &&
           (row.empty() ||
            !symbols_.less(symbols_.product(row), symbols_.constant(kMinPrologueRow)));
  }

  /// The kernel that makes x moves down to the products.
  void take_prologue(size_t at) {
    ProductStep& step = *step_at<ProductStep>(at);
    const BufferId x = x_of(step);
    if (draft_.buffers[x].leaf || writers_[x] != 1) return;
    const size_t least = std::max(first_ + kMaxDistance, at) - kMaxDistance;
    size_t writer = at;
    do {
      if (writer-- == least) return;
    } while (gone_[writer] || !Footprint(steps_[writer].step).writes(x));
    const FusedStep* kernel = step_at<FusedStep>(writer);
    if (kernel == nullptr || !is_small(*kernel)) return;

    const RoutineStep::Operand& input = step.projections[0].inputs[0];
    const Sym bytes =
        symbols_.multiply(symbols_.product(input.shape),
                          symbols_.constant(static_cast<int64_t>(size_of(input.dtype))));
    const Footprint rest(step);
    Footprint footprint(*kernel);
    const auto uses_of_x = static_cast<size_t>(std::ranges::count(rest.read, x));
    if (!can_pass(footprint, writer, at, at) || rest.disturbs(footprint) ||
        uses_of_x != step.projections.size() || !symbols_.equal(draft_.buffers[x].bytes, bytes)) {
      return;
    }
    footprint.written.erase(std::ranges::find(footprint.written, x));
    // Every block runs it, so it must not store what it reads.
    const auto is_read = [&](BufferId id) { return footprint.reads(id); };
    if (footprint.disturbs(rest) || std::ranges::any_of(footprint.written, is_read)) return;
    step.prologue = *kernel;
    if (!fits(step)) return step.prologue.reset();
    step.keeps_x = static_cast<size_t>(readers_[x]) > uses_of_x;
    gone_[writer] = true;
  }

  /// A product that has taken nothing in is a plain projection again.
  void finish() {
    size_t count = first_;
    for (size_t at = first_; at < steps_.size(); ++at) {
      if (gone_[at]) continue;
      ProductStep* step = step_at<ProductStep>(at);
      if (step != nullptr && !step->prologue && !step->epilogue && step->projections.size() == 1) {
        RoutineStep alone = std::move(step->projections[0]);
        steps_[at].step = Step(std::move(alone));
      }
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
  if (steps.empty() || !backend_of(steps.back().stream.device).fuses_products()) return;
  size_t first = steps.size();
  while (first > 0 && steps[first - 1].stream == steps.back().stream &&
         std::holds_alternative<Step>(steps[first - 1].step)) {
    --first;
  }
  ProductFuser(draft, steps, first).run();
}

}  // namespace mlx_like::plan
