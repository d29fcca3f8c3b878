#include "mlx_like/plan/passes/recompute.h"

#include <algorithm>

#include "mlx_like/plan/lower/fusion.h"

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;

constexpr int kMaxRecipeSize = 64;
constexpr int kMaxGrownKernelSize = kMaxKernelSize + kMaxRecipeSize;
/// A GPU has time for a few while it waits for memory. A CPU has not.
constexpr int kMaxCostlyOpsOnGpu = 2;

class Recomputer {
 public:
  explicit Recomputer(Draft& draft)
      : draft_(draft), expressions_(draft.expressions), facts_(draft.buffers.size()) {}

  void run() {
    find_readers();
    // A recipe reads only older buffers, so each is settled before those that are made from it.
    for (BufferId id = 0; id < facts_.size(); ++id) {
      if (facts_[id].must_be_stored) continue;
      facts_[id].recipe = expanded_recipe(id);
      if (facts_[id].recipe && !rewrite_readers(id)) facts_[id].recipe.reset();
    }
  }

 private:
  struct Facts {
    bool must_be_stored = false;
    /// The kernels that read it, for a store that is needed.
    SmallVector<size_t> readers;
    /// Set if it need not be stored. It reads only buffers that are.
    std::optional<Recipe> recipe;

    bool is_needed() const { return must_be_stored || !readers.empty(); }
  };

  void find_readers() {
    for (const Result& result : draft_.results) facts_[result.buffer].must_be_stored = true;
    for (const BufferId id : draft_.kept) facts_[id].must_be_stored = true;
    for (size_t step = draft_.steps.size(); step-- > 0;) {
      if (const Work* work = std::get_if<Work>(&draft_.steps[step].work)) {
        for_each_access(
            *work, [&](const Access& access, Use) { facts_[access.buffer].must_be_stored = true; });
        continue;
      }
      for (const Store& store : kernel_of(step).stores) {
        if (facts_[store.buffer].is_needed()) add_reader(step, store.value);
      }
    }
  }

  void add_reader(size_t step, ExprId value) {
    for (const BufferId source : draft_.sources_of(value)) {
      SmallVector<size_t>& readers = facts_[source].readers;
      if (readers.empty() || readers.back() != step) readers.push_back(step);
    }
  }

  Kernel& kernel_of(size_t step) { return std::get<Kernel>(draft_.steps[step].work); }

  std::optional<Recipe> expanded_recipe(BufferId id) {
    const DraftBuffer& buffer = draft_.buffers[id];
    if (!buffer.recipe || buffer.is_written_in_parts || buffer.on_several_streams ||
        expressions_.cost({buffer.recipe->value}).size > kMaxRecipeSize) {
      return {};
    }
    const Recipe recipe{buffer.recipe->space,
                        with_recipes(buffer.recipe->value, buffer.recipe->space)};
    const Cost cost = expressions_.cost({recipe.value});
    const bool on_gpu = buffer.stream.value().device.type == Device::gpu;
    if (cost.size > kMaxRecipeSize || cost.has_index ||
        cost.costly_ops > (on_gpu ? kMaxCostlyOpsOnGpu : 0)) {
      return {};
    }
    for (const ExprId part : expressions_.parts({recipe.value})) {
      const Expr& expr = expressions_[part];
      if (expr.code == Code::apply && expr.op == Op::threefry) return {};
      if (!expr.reads_memory()) continue;
      const DraftBuffer& source = draft_.buffers[expr.buffer];
      if (source.is_written_in_parts || source.on_several_streams) return {};
    }
    return recipe;
  }

  /// Replaces each load that reads a buffer point for point by the buffer's recipe, if it has one.
  ExprId with_recipes(ExprId value, const Syms& space) {
    Symbols& symbols = draft_.symbols;
    // One rewrite cannot run inside another, so the replacements are made first.
    std::vector<std::pair<ExprId, ExprId>> replacements;
    for (const ExprId id : expressions_.parts({value})) {
      const Expr& load = expressions_[id];
      if (load.code != Code::load) continue;
      const std::optional<Recipe>& recipe = facts_[load.buffer].recipe;
      if (!recipe || repeats(load.layout) || !is_row_major(symbols, load.layout, space) ||
          !symbols.equal(symbols.product(space), symbols.product(recipe->space))) {
        continue;
      }
      const auto view = expressions_.reshaped(recipe->value, symbols, recipe->space, space);
      if (view) replacements.emplace_back(id, *view);
    }
    if (replacements.empty()) return value;
    const auto replace = [&](Expr& part) {
      const ExprId id = expressions_.intern(std::move(part));
      const auto found = std::ranges::find(replacements, id, &std::pair<ExprId, ExprId>::first);
      return found == replacements.end() ? id : found->second;
    };
    return expressions_.rewrite(value, replace).value();
  }

  /// Changes all of the buffer's readers, or none.
  bool rewrite_readers(BufferId id) {
    const SmallVector<size_t>& readers = facts_[id].readers;
    std::vector<std::vector<Store>> rewritten;
    for (const size_t step : readers) {
      const Kernel& kernel = kernel_of(step);
      std::vector<Store>& stores = rewritten.emplace_back(kernel.stores);
      for (Store& store : stores) store.value = with_recipes(store.value, kernel.space);
      const std::vector<Store> needed = needed_of(stores);
      const bool still_reads = std::ranges::any_of(needed, [&](const Store& store) {
        const SmallVector<BufferId> sources = draft_.sources_of(store.value);
        return std::ranges::find(sources, id) != sources.end();
      });
      if (still_reads || kernel_size(draft_, needed) > kMaxGrownKernelSize ||
          bytes_per_point(needed) > bytes_per_point(needed_of(kernel.stores))) {
        return false;
      }
    }
    for (size_t i = 0; i < readers.size(); ++i)
      kernel_of(readers[i]).stores = std::move(rewritten[i]);
    return true;
  }

  std::vector<Store> needed_of(std::vector<Store> stores) const {
    std::erase_if(stores, [this](const Store& store) { return !facts_[store.buffer].is_needed(); });
    return stores;
  }

  /// Repeated elements come from a cache, and do not count.
  size_t bytes_per_point(const std::vector<Store>& stores) {
    SmallVector<ExprId> values;
    for (const Store& store : stores) values.push_back(store.value);
    size_t bytes = 0;
    for (const ExprId id : expressions_.parts(values)) {
      const Expr& part = expressions_[id];
      if (part.reads_memory() && !repeats(part.layout)) bytes += size_of(part.dtype);
    }
    return bytes;
  }

  bool repeats(const Layout& layout) const {
    return std::ranges::find(layout.strides, draft_.symbols.zero()) != layout.strides.end();
  }

  Draft& draft_;
  Expressions& expressions_;
  std::vector<Facts> facts_;
};

}  // namespace

void recompute_instead_of_loading(Draft& draft) { Recomputer(draft).run(); }

}  // namespace mlx_like::plan
