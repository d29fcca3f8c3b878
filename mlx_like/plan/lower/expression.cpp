#include "mlx_like/plan/lower/expression.h"

#include "mlx_like/base/hash.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;

constexpr int kOperandSize = 3;
constexpr uint64_t kListFactor = 1'000'003;

Expr make(Code code, Dtype dtype, SmallVector<ExprId, 3> inputs = {}, Layout layout = {},
          BufferId buffer = 0) {
  return {code, dtype, Op::cast, Reduction::sum, buffer, std::move(layout), std::move(inputs)};
}

uint64_t hash_of(const Expr& expr) {
  Hasher hasher;
  uint64_t lists = static_cast<uint64_t>(expr.op) << 8 | static_cast<uint64_t>(expr.dtype);
  for (const Sym stride : expr.layout.strides) lists = lists * kListFactor + stride;
  for (const ExprId input : expr.inputs) lists = lists * kListFactor + input;
  hasher.add(uint64_t{expr.buffer} << 32 | expr.layout.offset, lists);
  return hasher.value();
}

}  // namespace

ExprId Expressions::load(BufferId buffer, Dtype dtype, Layout layout) {
  return intern(make(Code::load, dtype, {}, std::move(layout), buffer));
}

ExprId Expressions::gather(BufferId buffer, Dtype dtype, Layout layout, ExprId displacement) {
  return intern(make(Code::gather, dtype, {displacement}, std::move(layout), buffer));
}

ExprId Expressions::iota(Dtype dtype, Layout layout) {
  return intern(make(Code::iota, dtype, {}, std::move(layout)));
}

ExprId Expressions::scalar(Dtype dtype, Sym bits) {
  return intern(make(Code::scalar, dtype, {}, {bits, {}}));
}

ExprId Expressions::apply(Op op, Dtype dtype, SmallVector<ExprId, 3> inputs) {
  Expr expr = make(Code::apply, dtype, std::move(inputs));
  expr.op = op;
  return intern(std::move(expr));
}

ExprId Expressions::cast(ExprId input, Dtype dtype) {
  return (*this)[input].dtype == dtype ? input : apply(Op::cast, dtype, {input});
}

ExprId Expressions::index(ExprId input, Sym extent, BufferId status) {
  return intern(make(Code::index, int64, {input, scalar(int64, extent)}, {}, status));
}

ExprId Expressions::reduce(Reduction reduction, ExprId input) {
  const bool finds_position = reduction == Reduction::argmax || reduction == Reduction::argmin;
  Expr expr = make(Code::reduce, finds_position ? uint32 : (*this)[input].dtype, {input});
  expr.reduction = reduction;
  return intern(std::move(expr));
}

Parts Expressions::parts(const SmallVector<ExprId>& roots) {
  // Every pass over a draft comes by here.
  InterruptWatch::poll();
  ++traversal_;
  Parts order;
  for (const ExprId root : roots) collect(root, order);
  return order;
}

// No expression is much deeper than a kernel is long.
void Expressions::collect(ExprId id, Parts& order) {  // NOLINT(misc-no-recursion)
  if (std::exchange(met_[id], traversal_) == traversal_) return;
  for (const ExprId input : (*this)[id].inputs) collect(input, order);
  order.push_back(id);
}

const Expressions::Summary& Expressions::summary_of(ExprId root) {
  Summary& summary = summaries_[root];
  if (summary.cost.size != 0) return summary;
  const Parts all = parts({root});
  summary = {cost_of(all), static_cast<uint32_t>(sources_.size())};
  for (const ExprId id : all) {
    if ((*this)[id].reads_memory()) sources_.push_back((*this)[id].buffer);
  }
  return summary;
}

SmallVector<BufferId> Expressions::sources_of(ExprId root) {
  const Summary& summary = summary_of(root);
  const BufferId* first = sources_.data() + summary.first_source;
  return {first, first + summary.cost.loads};
}

Cost Expressions::cost(const SmallVector<ExprId>& roots) {
  return roots.size() == 1 ? summary_of(roots[0]).cost : cost_of(parts(roots));
}

Cost Expressions::cost_of(const Parts& parts) const {
  Cost cost;
  for (const ExprId id : parts) {
    const Expr& part = (*this)[id];
    const bool is_op = part.code == Code::apply;
    cost.size += part.has_layout() ? kOperandSize : 1;
    cost.loads += part.reads_memory() ? 1 : 0;
    cost.ops += is_op ? 1 : 0;
    cost.has_index |= part.code == Code::index || part.code == Code::gather;
    cost.costly_ops += is_op && info(part.op).cost == OpInfo::Cost::costly ? 1 : 0;
  }
  return cost;
}

std::optional<ExprId> Expressions::rewrite(
    ExprId root, const std::function<std::optional<ExprId>(Expr&)>& change) {
  for (const ExprId id : parts({root})) {
    Expr part = (*this)[id];
    for (ExprId& input : part.inputs) input = replacement_[input];
    likeliest_ = id;
    const std::optional<ExprId> changed = change(part);
    if (!changed) return {};
    replacement_[id] = *changed;
  }
  return replacement_[root];
}

std::optional<ExprId> Expressions::viewed(
    ExprId root, const std::function<std::optional<Layout>(const Layout&)>& view) {
  return rewrite(root, [&](Expr& part) -> std::optional<ExprId> {
    if (part.has_layout()) {
      std::optional<Layout> layout = view(part.layout);
      if (!layout) return {};
      part.layout = std::move(*layout);
    }
    return intern(std::move(part));
  });
}

ExprId Expressions::viewed(ExprId root, const AxisMap& axes, Sym zero) {
  const auto view = [&](const Layout& layout) {
    return Layout{layout.offset, pick(layout.strides, axes, zero)};
  };
  return viewed(root, view).value_or(root);
}

std::optional<ExprId> Expressions::reshaped(ExprId root, Symbols& symbols, const Syms& from,
                                            const Syms& to) {
  if (from == to) return root;
  return viewed(root,
                [&](const Layout& layout) { return plan::reshaped(symbols, layout, from, to); });
}

ExprId Expressions::intern(Expr expr) {
  const auto is_same = [&](ExprId known) { return (*this)[known] == expr; };
  if (const auto id = std::exchange(likeliest_, std::nullopt); id && is_same(*id)) return *id;
  const auto next = static_cast<ExprId>(met_.size());
  const ExprId id = ids_.find_or_add(hash_of(expr), next, is_same);
  if (id != next) return id;
  if (id % kChunkSize == 0) chunks_.emplace_back().reserve(kChunkSize);
  chunks_.back().push_back(std::move(expr));
  met_.push_back(0);
  replacement_.push_back(0);
  summaries_.emplace_back();
  return id;
}

}  // namespace mlx_like::plan
