#include "mlx_like/plan/assemble/rematerialize.h"

#include <algorithm>
#include <array>
#include <map>

#include "mlx_like/plan/assemble/program_slice.h"
#include "mlx_like/plan/assemble/segments.h"
#include "mlx_like/plan/assemble/step_cost.h"
#include "mlx_like/runtime/host/interrupts.h"
#include "mlx_like/runtime/routines/thin_product.h"

namespace mlx_like::plan {
namespace {

/// The prices that are tried in turn: what a value may cost (step_cost.h) for each of its bytes.
/// Beyond the last, a trip to the host and back is as fast.
constexpr std::array<double, 12> kPrices{3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300};
/// For each byte that a widened value has, or would have.
constexpr double kPriceOfWidened = 2.5;
/// The longest chain of steps that is run again for one value.
constexpr int kMaxDepth = 32;
/// An input this many times smaller than the value is kept for it, as a norm's statistics are.
constexpr int64_t kSmallInputRatio = 16;
/// Values below this share of the peak are not worth a step.
constexpr int64_t kNegligibleShare = 8192;
/// Unless the plan then fits, its peak must fall by this share of what it allocates there.
constexpr int64_t kWorthwhileShare = 8;

/// The steps between which a buffer takes memory on the GPU.
struct Span {
  size_t first;
  size_t last;

  bool covers(size_t step) const { return first <= step && step <= last; }
};

/// One list of steps for the plan, and its memory.
struct Schedule {
  std::vector<PlacedStep> steps;
  /// For each new buffer, the draft's buffer that it repeats.
  std::vector<BufferId> originals;
  std::vector<BufferId> dropped;
  std::vector<std::optional<Span>> spans;
  int64_t peak = 0;
  size_t peak_step = 0;
};

/// How to make a buffer again.
struct Remedy {
  /// Without it, the whole step that wrote the buffer.
  std::optional<FusedStep> slice;
  /// The inputs that must be made again first.
  SmallVector<BufferId> missing;
  double own_cost = 0;
  double cost = 0;
  int depth = 0;
};

/// The kernel of a step that writes the buffer, if a kernel does.
const FusedStep* kernel_that_writes(const Step& step, BufferId id) {
  const auto* product = std::get_if<ProductStep>(&step);
  if (product == nullptr) return std::get_if<FusedStep>(&step);
  if (product->updates_output()) return nullptr;
  const FusedStep* writer = nullptr;
  for (const std::optional<FusedStep>* kernel : {&product->prologue, &product->epilogue}) {
    if (!*kernel) continue;
    for_each_access(**kernel, [&](const Access& access, Use use) {
      if (use == Use::write && access.buffer == id) writer = &**kernel;
    });
  }
  return writer;
}

bool is_large_factor(const RoutineStep& thin_product, const Access& input) {
  const size_t side = is_half(thin_product.inputs[0].dtype) ? 0 : 1;
  return !thin::expands(thin_product) && thin_product.inputs[side].access.buffer == input.buffer;
}

class Rematerializer {
 public:
  Rematerializer(Draft& draft, std::vector<PlacedStep> steps, Device device)
      : draft_(draft), device_(device), facts_(draft.buffers.size()) {
    first_.steps = std::move(steps);
    survey();
    measure(first_);
    for (BufferId id = 0; id < facts_.size(); ++id) {
      if (draft_.buffers[id].leaf && is_alive_at_peak(id)) leaf_bytes_ += bytes_of(id);
    }
  }

  Schedule choose(int64_t room) {
    // A leaf's bytes are those of its shape, so this also passes over a vast broadcast.
    const bool can_fit = leaf_bytes_ < room;
    const int64_t worthwhile = first_.peak - (first_.peak - leaf_bytes_) / kWorthwhileShare;
    std::optional<Schedule> best;
    if (has_widened_values()) best = with_drops(0, 0);
    if (best && best->peak > worthwhile) best.reset();
    if (can_fit) {
      const int64_t target = guarded_target(best ? *best : first_, room);
      // The backward pass needs room for the values that it makes again.
      const int64_t wanted = (best ? *best : first_).peak - target + (target - leaf_bytes_) / 4;
      for (const double price : kPrices) {
        const int64_t peak = best ? best->peak : first_.peak;
        if (peak <= target) break;
        InterruptWatch::poll();
        Schedule next = with_drops(price, wanted);
        if (next.peak <= target || next.peak < std::min(peak, worthwhile)) best = std::move(next);
      }
    }
    return std::move(best ? *best : first_);
  }

 private:
  struct Facts {
    std::optional<size_t> first_write;
    std::optional<size_t> last_write;
    bool is_result = false;
    /// The runtime sees it, or another stream does.
    bool must_stay = false;
    /// A leaf that the plan lets go of.
    bool is_replaced = false;
    /// A product step may keep it in registers.
    bool is_virtual = false;
    /// Its last reader is a thin product, for which it stands in for a float32 copy.
    bool ends_in_thin_product = false;
  };

  void survey() {
    for (const Result& result : draft_.results)
      facts_[result.buffer].is_result = facts_[result.buffer].must_stay = true;
    for (const BufferId id : draft_.kept) facts_[id].must_stay = true;
    for (const Commit& commit : draft_.commits) {
      for (const Rollback& rollback : commit.rollbacks) facts_[rollback.earlier].is_replaced = true;
    }
    for (size_t step = 0; step < first_.steps.size(); ++step) {
      const Work& work = first_.steps[step].step;
      const auto* routine = std::get_if<RoutineStep>(std::get_if<Step>(&work));
      const bool is_thin = routine != nullptr && routine->routine == Routine::thin_product;
      for_each_access(work, [&](const Access& access, Use use) {
        Facts& facts = facts_[access.buffer];
        const DraftBuffer& buffer = draft_.buffers[access.buffer];
        facts.must_stay |= use == Use::status || buffer.on_several_streams || buffer.leaf;
        facts.ends_in_thin_product =
            is_thin && use == Use::read && is_large_factor(*routine, access);
        if (use == Use::read) return;
        if (!facts.first_write) facts.first_write = step;
        facts.last_write = step;
      });
      const auto* product = std::get_if<ProductStep>(std::get_if<Step>(&work));
      if (product == nullptr) continue;
      facts_[product->x.buffer].is_virtual |= !product->keeps_x;
      for (const ProductStep::Weights& weights : product->weights)
        facts_[weights.out.buffer].is_virtual |= !product->keeps_outputs;
    }
  }

  BufferId original_of(const Schedule& schedule, size_t id) const {
    return id < facts_.size() ? static_cast<BufferId>(id) : schedule.originals[id - facts_.size()];
  }

  int64_t bytes_of(BufferId id) const {
    constexpr int64_t kMoreThanAnyGpu = int64_t{1} << 42;
    return std::min(draft_.symbols.peek(draft_.buffers[id].bytes), kMoreThanAnyGpu);
  }

  void measure(Schedule& schedule) const {
    const size_t end = schedule.steps.size();
    schedule.spans.resize(facts_.size() + schedule.originals.size());
    for (size_t step = 0; step < end; ++step) {
      if (schedule.steps[step].stream.device != device_) continue;
      for_each_access(schedule.steps[step].step, [&](const Access& access, Use) {
        std::optional<Span>& span = schedule.spans[access.buffer];
        span = Span{span ? span->first : step, step};
      });
    }
    std::vector<int64_t> changes(end + 2);
    for (size_t id = 0; id < schedule.spans.size(); ++id) {
      std::optional<Span>& span = schedule.spans[id];
      if (!span) continue;
      if (id < facts_.size()) {
        const DraftBuffer& buffer = draft_.buffers[id];
        if (buffer.leaf) span->first = 0;
        if (facts_[id].is_result || (buffer.leaf && !buffer.disposable && !facts_[id].is_replaced))
          span->last = end;
      }
      changes[span->first] += bytes_of(original_of(schedule, id));
      changes[span->last + 1] -= bytes_of(original_of(schedule, id));
    }
    int64_t alive = 0;
    for (size_t step = 0; step < end; ++step) {
      alive += changes[step];
      if (alive <= schedule.peak) continue;
      schedule.peak = alive;
      schedule.peak_step = step;
    }
  }

  bool is_alive_at_peak(BufferId id) const {
    const std::optional<Span>& span = first_.spans[id];
    return span && span->covers(first_.peak_step);
  }

  /// Whether it is made before the peak and read after it, and is worth dropping.
  bool waits_across_peak(BufferId id) const {
    const std::optional<Span>& span = first_.spans[id];
    return span && !facts_[id].must_stay && span->first < first_.peak_step &&
           first_.peak_step < span->last && bytes_of(id) >= first_.peak / kNegligibleShare;
  }

  bool is_widened(BufferId id) const {
    const Step* step = std::get_if<Step>(&first_.steps[facts_[id].first_write.value()].step);
    const FusedStep* kernel = step != nullptr ? kernel_that_writes(*step, id) : nullptr;
    return kernel != nullptr && (facts_[id].ends_in_thin_product || stores_widened(*kernel, id));
  }

  bool has_widened_values() const {
    for (BufferId id = 0; id < facts_.size(); ++id) {
      if (waits_across_peak(id) && facts_[id].first_write && is_widened(id)) return true;
    }
    return false;
  }

  /// The peak to aim for. A plan that does not fit serves sizes up to a quarter larger, and leaves
  /// room for them.
  int64_t guarded_target(const Schedule& schedule, int64_t room) {
    Symbols& symbols = draft_.symbols;
    Sym peak = symbols.zero();
    for (size_t id = 0; id < schedule.spans.size(); ++id) {
      const std::optional<Span>& span = schedule.spans[id];
      if (span && span->covers(schedule.peak_step))
        peak = symbols.add(peak, draft_.buffers[original_of(schedule, id)].bytes);
    }
    const int64_t free = room - leaf_bytes_;
    int64_t bound = free;
    while (bound < kMaxElements && symbols.less(symbols.constant(leaf_bytes_ + bound), peak))
      bound += bound / 4 + 1;
    if (bound == free) return room;
    const double share = static_cast<double>(free) / static_cast<double>(bound);
    return leaf_bytes_ +
           static_cast<int64_t>(share * static_cast<double>(schedule.peak - leaf_bytes_));
  }

  /// Drops the widened values, and those within the price until that many bytes are saved. The
  /// oldest go first, since they come back when the most memory is free. A value's cost includes
  /// that of its dropped inputs, so a chain of layers keeps a checkpoint now and then.
  Schedule with_drops(double price, int64_t wanted) {
    remedies_.assign(facts_.size(), {});
    is_dropped_.assign(facts_.size(), false);
    Schedule schedule;
    for (size_t step = 0; step < first_.peak_step; ++step) {
      if (first_.steps[step].stream.device != device_) continue;
      for_each_access(first_.steps[step].step, [&](const Access& access, Use use) {
        const BufferId id = access.buffer;
        if (use != Use::write || remedies_[id]) return;
        const std::optional<Remedy>& remedy = remedies_[id] = remedy_for(id, step);
        if (!remedy || !waits_across_peak(id)) return;
        const auto bytes = static_cast<double>(bytes_of(id));
        const double wide_bytes = facts_[id].ends_in_thin_product ? 2 * bytes : bytes;
        const bool is_cheap_copy =
            is_widened(id) && remedy->own_cost <= kPriceOfWidened * wide_bytes &&
            std::ranges::all_of(remedy->missing, [this](BufferId in) { return is_dropped_[in]; });
        if (!is_cheap_copy && (wanted <= 0 || remedy->cost > price * bytes)) return;
        is_dropped_[id] = true;
        schedule.dropped.push_back(id);
        if (!is_cheap_copy) wanted -= bytes_of(id);
      });
    }
    copies_.assign(facts_.size(), {});
    for (size_t step = 0; step < first_.steps.size(); ++step) {
      PlacedStep placed = first_.steps[step];
      if (step > first_.peak_step) {
        for_each_access(placed.step, [&](Access& access, Use) {
          if (is_dropped_[access.buffer]) access.buffer = copy_of(access.buffer, schedule);
        });
      }
      schedule.steps.push_back(std::move(placed));
    }
    measure(schedule);
    return schedule;
  }

  /// Whether a step after the peak can read the buffer as step `reader` did, and take little or no
  /// more memory for that.
  bool is_kept(BufferId id, size_t reader, BufferId target) const {
    const Facts& facts = facts_[id];
    if (is_dropped_[id] || facts.is_virtual || facts.last_write > reader) return false;
    return draft_.buffers[id].leaf || first_.spans[id].value().last > first_.peak_step ||
           bytes_of(id) <= bytes_of(target) / kSmallInputRatio;
  }

  bool is_made_by(BufferId id, size_t step) const {
    return !draft_.buffers[id].leaf && facts_[id].first_write == step &&
           facts_[id].last_write == step;
  }

  std::optional<Remedy> remedy_for(BufferId id, size_t step) const {
    const Step* whole = std::get_if<Step>(&first_.steps[step].step);
    if (whole == nullptr || std::holds_alternative<ScatterStep>(*whole) || !is_made_by(id, step) ||
        facts_[id].is_virtual || draft_.buffers[id].on_several_streams) {
      return {};
    }
    if (const FusedStep* kernel = kernel_that_writes(*whole, id)) {
      auto slice = slice_for(*kernel, id, [&](BufferId other) { return is_kept(other, step, id); });
      std::optional<Remedy> remedy = slice ? remedy_with(*slice, id, step) : std::nullopt;
      if (remedy) {
        remedy->slice = std::move(slice);
        return remedy;
      }
    }
    return remedy_with(*whole, id, step);
  }

  std::optional<Remedy> remedy_with(const Step& work, BufferId target, size_t step) const {
    Remedy remedy;
    remedy.cost = remedy.own_cost = cost_of(draft_, work);
    SmallVector<BufferId> met;
    bool is_possible = true;
    for_each_access(work, [&](const Access& access, Use use) {
      const BufferId id = access.buffer;
      if (std::ranges::find(met, id) != met.end()) return;
      met.push_back(id);
      if (use != Use::read) {
        is_possible &= use == Use::write && is_made_by(id, step);
      } else if (!is_kept(id, step, target)) {
        const std::optional<Remedy>& input = remedies_[id];
        is_possible &= input && facts_[id].last_write < step;
        if (!input) return;
        remedy.missing.push_back(id);
        remedy.cost += input->cost;
        remedy.depth = std::max(remedy.depth, input->depth + 1);
      }
    });
    if (!is_possible || remedy.depth > kMaxDepth) return {};
    return remedy;
  }

  /// Adds the steps that make the buffer again, unless they are there already.
  BufferId copy_of(BufferId id, Schedule& schedule) {  // NOLINT(misc-no-recursion)
    if (const std::optional<BufferId> copy = copies_[id]) return *copy;
    const Remedy& remedy = remedies_[id].value();
    PlacedStep placed = first_.steps[facts_[id].first_write.value()];
    if (remedy.slice) placed.step = Step(*remedy.slice);
    std::map<BufferId, BufferId> written;
    for_each_access(placed.step, [&](Access& access, Use use) {
      const BufferId old = access.buffer;
      if (use == Use::write && !written.contains(old)) {
        written[old] = static_cast<BufferId>(facts_.size() + schedule.originals.size());
        schedule.originals.push_back(old);
      }
      if (written.contains(old)) {
        access.buffer = written[old];
      } else if (is_dropped_[old] || std::ranges::count(remedy.missing, old) != 0) {
        access.buffer = copy_of(old, schedule);
      }
    });
    for (const auto& [old, copy] : written) copies_[old] = copy;
    schedule.steps.push_back(std::move(placed));
    return written.at(id);
  }

  Draft& draft_;
  Device device_;
  std::vector<Facts> facts_;
  /// The steps as they came.
  Schedule first_;
  /// Of the leaves that are alive at its peak.
  int64_t leaf_bytes_ = 0;

  /// These are by buffer, for the schedule that is being made.
  std::vector<std::optional<Remedy>> remedies_;
  std::vector<bool> is_dropped_;
  std::vector<std::optional<BufferId>> copies_;
};

}  // namespace

Rematerialized rematerialize(Draft& draft, std::vector<PlacedStep>& steps, Sym allocated) {
  const auto on_gpu = std::ranges::find(steps, Device::gpu,
                                        [](const PlacedStep& s) { return s.stream.device.type; });
  if (on_gpu == steps.end()) return {};
  const Device device = on_gpu->stream.device;
  const int64_t memory = draft.memory_of(device);
  const int64_t negligible = std::min(kMaxSegmentBytes, memory / 16);
  if (!draft.symbols.less(draft.symbols.constant(negligible), allocated)) return {};

  // A segment takes its results and its arena at once, and libraries need scratch.
  const int64_t reserve = std::clamp(2 * kMaxSegmentBytes, memory / 16, memory / 4);
  const size_t count = steps.size();
  Schedule schedule = Rematerializer(draft, std::move(steps), device).choose(memory - reserve);
  steps = std::move(schedule.steps);
  for (const BufferId original : schedule.originals) {
    DraftBuffer copy = draft.buffers[original];
    draft.buffers.push_back(std::move(copy));
  }
  Rematerialized result{{}, steps.size() - count};
  for (const BufferId id : schedule.dropped) result.values.push_back(draft.buffers[id].bytes);
  return result;
}

}  // namespace mlx_like::plan
