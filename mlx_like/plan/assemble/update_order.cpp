#include "mlx_like/plan/assemble/update_order.h"

#include <algorithm>
#include <map>
#include <set>

#include "mlx_like/plan/assemble/segments.h"
#include "mlx_like/plan/assemble/step_cost.h"
#include "mlx_like/plan/assemble/step_ties.h"

namespace mlx_like::plan {
namespace {

bool is_on_gpu(const PlacedStep& placed) { return placed.stream.device.type == Device::gpu; }

/// Orders the last steps of a CPU stream.
class UpdateOrder {
 public:
  UpdateOrder(const Draft& draft, const std::vector<PlacedStep>& steps,
              const std::vector<int64_t>& bytes, Stream cpu)
      : draft_(draft),
        steps_(steps),
        bytes_(bytes),
        cpu_(std::move(cpu)),
        ties_(ties_of(steps, bytes)),
        arrivals_(steps.size()) {
    find_movable();
  }

  /// The steps that may move, in their new order. There are none if it would gain nothing.
  std::vector<size_t> choose() {
    if (movable_.empty() || !starts_in_several_segments()) return {};
    find_needs();
    if (needs_.empty()) return {};
    std::vector<size_t> order = simulate();
    if (order == movable_) return {};
    return order;
  }

 private:
  /// The last step that nothing may pass: it may wait, or feeds others, or is of a third stream.
  size_t last_fixed_step() const {
    std::optional<Stream> gpu;
    for (size_t step = steps_.size(); step-- > 0;) {
      const Ties& ties = ties_[step];
      const Stream& stream = steps_[step].stream;
      if (!gpu && is_on_gpu(steps_[step])) gpu = stream;
      if (stream == cpu_ ? ties.is_action || ties.feeds_another_stream
                         : ties.may_wait || stream != gpu) {
        return step;
      }
    }
    return 0;
  }

  void find_movable() {
    const size_t fixed = last_fixed_step();
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (steps_[step].stream != cpu_) continue;
      for (const size_t earlier : ties_[step].follows) {
        const bool is_own = steps_[earlier].stream == cpu_;
        arrivals_[step] = std::max(arrivals_[step], is_own ? arrivals_[earlier] : earlier);
      }
      if (arrivals_[step] > fixed) movable_.push_back(step);
    }
  }

  /// A segment starts only when it has all its weights, so one alone would wait for every update.
  bool starts_in_several_segments() const {
    std::set<BufferId> written;
    int64_t allocated = 0;
    for (size_t step = 0; step < arrivals_[movable_.front()]; ++step) {
      if (!is_on_gpu(steps_[step])) continue;
      for_each_access(steps_[step].step, [&](const Access& access, Use use) {
        if (use == Use::write && written.insert(access.buffer).second)
          allocated += bytes_[access.buffer];
      });
      if (allocated > kMaxSegmentBytes) return true;
    }
    return false;
  }

  /// A new value is needed where the GPU first read the old one. If it read a copy instead, such as
  /// one in half precision, that was the earlier the later its gradient arrives.
  void find_needs() {
    std::vector<std::optional<size_t>> first_reads(bytes_.size());
    for (size_t step = steps_.size(); step-- > 0;) {
      if (!is_on_gpu(steps_[step])) continue;
      for_each_access(steps_[step].step,
                      [&](const Access& access, Use) { first_reads[access.buffer] = step; });
    }
    std::map<BufferId, BufferId> replaced;
    for (const Commit& commit : draft_.commits) {
      for (const Rollback& rollback : commit.rollbacks)
        replaced[rollback.target] = rollback.earlier;
    }
    for (const size_t step : movable_) {
      const size_t arrival = arrivals_[step];
      for_each_access(steps_[step].step, [&](const Access& access, Use use) {
        const auto old = replaced.find(access.buffer);
        if (use != Use::write || old == replaced.end()) return;
        const size_t need = first_reads[old->second].value_or(2 * steps_.size() - arrival);
        size_t& least = needs_.try_emplace(arrival, need).first->second;
        least = std::min(least, need);
      });
    }
  }

  double cost_of_step(size_t step) const {
    const Step* work = std::get_if<Step>(&steps_[step].step);
    return work != nullptr ? cost_of(draft_, *work) : 0;
  }

  std::vector<size_t> simulate() {
    std::vector<double> ends(steps_.size());
    double gpu_time = 0;
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (is_on_gpu(steps_[step])) ends[step] = gpu_time += cost_of_step(step);
    }
    double cpu_cost = 0;
    std::vector<size_t> waits_for(steps_.size());
    std::vector<SmallVector<size_t>> successors(steps_.size());
    // Of the steps whose inputs from the CPU are there: by arrival, and once arrived, by need.
    std::set<std::pair<size_t, size_t>> coming;
    std::set<std::pair<size_t, size_t>> arrived;
    for (const size_t step : movable_) {
      cpu_cost += cost_of_step(step);
      for (const size_t earlier : ties_[step].follows) {
        if (!std::ranges::binary_search(movable_, earlier)) continue;
        ++waits_for[step];
        successors[earlier].push_back(step);
      }
      if (waits_for[step] == 0) coming.emplace(arrivals_[step], step);
    }

    std::vector<size_t> order;
    for (double now = 0; order.size() < movable_.size();) {
      if (arrived.empty()) now = std::max(now, ends[coming.begin()->first]);
      while (!coming.empty() && ends[coming.begin()->first] <= now) {
        const auto [arrival, step] = coming.extract(coming.begin()).value();
        // What is no update comes first, as it did.
        arrived.emplace(needs_[arrival], step);
      }
      const size_t step = arrived.extract(arrived.begin()).value().second;
      order.push_back(step);
      now += cost_of_step(step) / cpu_cost * gpu_time;
      for (const size_t next : successors[step]) {
        if (--waits_for[next] == 0) coming.emplace(arrivals_[next], next);
      }
    }
    return order;
  }

  const Draft& draft_;
  const std::vector<PlacedStep>& steps_;
  const std::vector<int64_t>& bytes_;
  Stream cpu_;
  std::vector<Ties> ties_;
  /// For each of the CPU's steps, the last step of another stream that it needs, or zero.
  std::vector<size_t> arrivals_;
  /// In their present order. All that follows one of them on the CPU is one too.
  std::vector<size_t> movable_;
  /// For each arrival that leads to an update, how soon its results are needed.
  std::map<size_t, size_t> needs_;
};

}  // namespace

void order_updates(Draft& draft, std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
                   Sym is_awaited) {
  if (draft.commits.empty() || std::ranges::none_of(steps, is_on_gpu)) return;
  const auto last = std::ranges::find_if_not(steps.rbegin(), steps.rend(), is_on_gpu);
  if (last == steps.rend()) return;
  const std::vector<size_t> order = UpdateOrder(draft, steps, bytes, last->stream).choose();
  if (order.empty() || !draft.symbols.equal(is_awaited, draft.symbols.zero())) return;

  // Each moves down, to behind those that now come before it.
  std::vector<bool> moves(steps.size());
  for (const size_t step : order) moves[step] = true;
  std::vector<PlacedStep> ordered;
  ordered.reserve(steps.size());
  auto next = order.begin();
  for (size_t step = 0; step < steps.size(); ++step) {
    if (!moves[step]) ordered.push_back(std::move(steps[step]));
    for (; next != order.end() && *next <= step; ++next) ordered.push_back(std::move(steps[*next]));
  }
  steps = std::move(ordered);
}

}  // namespace mlx_like::plan
