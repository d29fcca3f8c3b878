#include "mlx_like/plan/passes/narrow_stores.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "mlx_like/plan/lower/fusion.h"

namespace mlx_like::plan {
namespace {

using Code = Expr::Code;

template <class Range, class Item>
bool has(const Range& range, const Item& item) {
  return std::ranges::find(range, item) != range.end();
}

class Narrower {
 public:
  explicit Narrower(Draft& draft)
      : draft_(draft), expressions_(draft.expressions), facts_(draft.buffers.size()) {}

  void run() {
    survey();
    for (size_t step = 0; step < draft_.steps.size(); ++step) {
      Kernel* const kernel = kernel_of(step);
      if (kernel == nullptr) continue;
      for (Store& store : kernel->stores) narrow(store);
      merge_twins(*kernel);
    }
    for (BufferId id = 0; id < facts_.size(); ++id) round_once(id);
  }

 private:
  struct Facts {
    /// Something outside the steps sees it.
    bool is_visible = false;
    bool only_kernels_read = true;
    int writes = 0;
    /// The newest first.
    SmallVector<size_t> readers;
  };

  /// It also drops the stores that nothing reads.
  void survey() {
    for (const Result& result : draft_.results) facts_[result.buffer].is_visible = true;
    for (const BufferId id : draft_.kept) facts_[id].is_visible = true;
    for (size_t step = draft_.steps.size(); step-- > 0;) {
      const auto read = [&](BufferId id) {
        SmallVector<size_t>& readers = facts_[id].readers;
        if (readers.empty() || readers.back() != step) readers.push_back(step);
      };
      if (const Work* work = std::get_if<Work>(&draft_.steps[step].work)) {
        for_each_access(*work, [&](const Access& access, Use use) {
          if (use != Use::read) return void(++facts_[access.buffer].writes);
          facts_[access.buffer].only_kernels_read = false;
          read(access.buffer);
        });
        continue;
      }
      Kernel& kernel = *kernel_of(step);
      std::erase_if(kernel.stores, [this](const Store& store) {
        const Facts& facts = facts_[store.buffer];
        return !facts.is_visible && facts.readers.empty() && facts.writes == 0;
      });
      for (const Store& store : kernel.stores) ++facts_[store.buffer].writes;
      for (const ExprId id : parts_of(kernel)) {
        if (expressions_[id].reads_memory()) read(expressions_[id].buffer);
      }
    }
  }

  Kernel* kernel_of(size_t step) { return std::get_if<Kernel>(&draft_.steps[step].work); }

  Parts parts_of(const Kernel& kernel) {
    SmallVector<ExprId> values;
    for (const Store& store : kernel.stores) values.push_back(store.value);
    return expressions_.parts(values);
  }

  /// It is written once, and only steps of its own stream see it.
  bool is_private(BufferId id) const {
    const DraftBuffer& buffer = draft_.buffers[id];
    return facts_[id].writes == 1 && !facts_[id].is_visible && !buffer.leaf &&
           !buffer.is_written_in_parts && !buffer.is_padded && !buffer.on_several_streams;
  }

  template <class Change>
  void rewrite(Kernel& kernel, const Change& change) {
    for (Store& store : kernel.stores)
      store.value = expressions_.rewrite(store.value, change).value();
  }

  void narrow(Store& store) {
    const Expr cast = expressions_[store.value];
    const BufferId id = store.buffer;
    if (cast.code != Code::apply || cast.op != Op::cast || cast.dtype != float32) return;
    const Dtype half = expressions_[cast.inputs[0]].dtype;
    if (!is_half(half) || !is_private(id) || !facts_[id].only_kernels_read) return;
    store.value = cast.inputs[0];
    draft_.buffers[id].bytes = draft_.symbols.divide(draft_.buffers[id].bytes, 2);
    for (const size_t reader : facts_[id].readers) {
      rewrite(*kernel_of(reader), [&](Expr& part) {
        if (!part.reads_memory() || part.buffer != id) return expressions_.intern(std::move(part));
        part.dtype = half;
        return expressions_.cast(expressions_.intern(std::move(part)), float32);
      });
    }
  }

  void merge_twins(Kernel& kernel) {
    for (auto twin = kernel.stores.begin(); twin != kernel.stores.end();) {
      const auto first = std::find_if(kernel.stores.begin(), twin, [&](const Store& store) {
        return store.value == twin->value && store.layout == twin->layout &&
               is_private(store.buffer) && is_private(twin->buffer);
      });
      if (first == twin) {
        ++twin;
      } else {
        redirect_readers(twin->buffer, first->buffer);
        twin = kernel.stores.erase(twin);
      }
    }
  }

  void redirect_readers(BufferId from, BufferId to) {
    Facts& facts = facts_[to];
    facts.only_kernels_read &= facts_[from].only_kernels_read;
    for (const size_t reader : std::exchange(facts_[from].readers, {})) {
      if (!has(facts.readers, reader)) facts.readers.push_back(reader);
      if (Kernel* const kernel = kernel_of(reader)) {
        rewrite(*kernel, [&](Expr& part) {
          if (part.reads_memory() && part.buffer == from) part.buffer = to;
          return expressions_.intern(std::move(part));
        });
      } else {
        for_each_access(std::get<Work>(draft_.steps[reader].work), [&](Access& access, Use) {
          if (access.buffer == from) access.buffer = to;
        });
      }
    }
    std::ranges::sort(facts.readers, std::greater());
  }

  void round_once(BufferId id) {
    const Facts& facts = facts_[id];
    if (facts.readers.size() < 2 || !facts.only_kernels_read || !is_private(id)) return;
    const Parts parts = parts_of(*kernel_of(facts.readers.back()));
    const bool is_wide = std::ranges::any_of(parts, [&](ExprId part) {
      const Expr& load = expressions_[part];
      return load.code == Code::load && load.buffer == id && load.dtype == float32;
    });
    if (!is_wide) return;
    const Parts last_parts = parts_of(*kernel_of(facts.readers[0]));
    // The later a value comes, the more buffers it may stand for.
    for (const ExprId part : std::views::reverse(parts)) {
      if (is_half(expressions_[part].dtype) && has(last_parts, part) && stands_for(part, id))
        return share(part, id);
    }
  }

  /// Whether the buffer's later readers need it only for this value, which takes half its bytes.
  bool stands_for(ExprId value, BufferId id) {
    bool reads_it = false;
    for (const ExprId part : expressions_.parts({value})) {
      const Expr& expr = expressions_[part];
      if (expr.code == Code::reduce || expr.code == Code::index) return false;
      if (!expr.reads_memory()) continue;
      if (draft_.buffers[expr.buffer].is_written_in_parts) return false;
      reads_it |= expr.buffer == id;
    }
    if (!reads_it) return false;
    const SmallVector<size_t>& readers = facts_[id].readers;
    const Kernel& first = *kernel_of(readers.back());
    Symbols& symbols = draft_.symbols;
    const ExprId anything = expressions_.scalar(expressions_[value].dtype, symbols.zero());
    for (size_t i = 0; i + 1 < readers.size(); ++i) {
      Kernel later = *kernel_of(readers[i]);
      replace(later, value, anything);
      const bool still_reads = std::ranges::any_of(later.stores, [&](const Store& store) {
        return has(draft_.sources_of(store.value), id);
      });
      if (still_reads || !symbols.equal(later.space, first.space)) return false;
    }
    return first.fusible && kernel_size(draft_, first.stores) <= kMaxKernelSize &&
           symbols.equal(draft_.buffers[id].bytes,
                         symbols.multiply(symbols.product(first.space), symbols.constant(4)));
  }

  void share(ExprId value, BufferId id) {
    const SmallVector<size_t>& readers = facts_[id].readers;
    Kernel& first = *kernel_of(readers.back());
    const Dtype dtype = expressions_[value].dtype;
    const Store store{draft_.new_buffer(first.space, dtype), row_major(draft_.symbols, first.space),
                      value};
    draft_.buffers[store.buffer].writer = readers.back();
    draft_.buffers[store.buffer].stream = draft_.steps[readers.back()].stream;
    first.stores.push_back(store);
    const ExprId load = expressions_.load(store.buffer, dtype, store.layout);
    for (size_t i = 0; i + 1 < readers.size(); ++i) replace(*kernel_of(readers[i]), value, load);
  }

  void replace(Kernel& kernel, ExprId value, ExprId replacement) {
    rewrite(kernel, [&](Expr& part) {
      const ExprId id = expressions_.intern(std::move(part));
      return id == value ? replacement : id;
    });
  }

  Draft& draft_;
  Expressions& expressions_;
  /// For the buffers that the draft came with.
  std::vector<Facts> facts_;
};

}  // namespace

void narrow_stores(Draft& draft) { Narrower(draft).run(); }

}  // namespace mlx_like::plan
