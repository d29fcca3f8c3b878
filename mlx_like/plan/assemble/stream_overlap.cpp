#include "mlx_like/plan/assemble/stream_overlap.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "mlx_like/plan/assemble/step_ties.h"

namespace mlx_like::plan {
namespace {

/// The longest chain of steps that moves up with the one that it leads to.
constexpr int kMaxLead = 4;

/// How many steps of the present order a step comes after. Those of one rank keep their order.
using Rank = size_t;

std::vector<Rank> present_ranks(size_t count) {
  std::vector<Rank> ranks(count);
  std::iota(ranks.begin(), ranks.end(), Rank{1});
  return ranks;
}

void sort_by(const std::vector<Rank>& ranks, std::vector<PlacedStep>& steps) {
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::stable_sort(order, {}, [&](size_t step) { return ranks[step]; });
  std::vector<PlacedStep> sorted;
  sorted.reserve(steps.size());
  for (const size_t step : order) sorted.push_back(std::move(steps[step]));
  steps = std::move(sorted);
}

/// Whether all that each step computes leaves its stream within kMaxLead steps.
std::vector<bool> leads_out(const std::vector<Ties>& ties) {
  std::vector<std::optional<int>> longest(ties.size());
  std::vector<bool> leads(ties.size());
  for (size_t step = ties.size(); step-- > 0;) {
    const int length = ties[step].feeds_another_stream ? 0 : longest[step].value_or(kMaxLead + 1);
    leads[step] = length <= kMaxLead;
    for (const size_t earlier : ties[step].follows)
      longest[earlier] = std::max(longest[earlier].value_or(0), length + 1);
  }
  return leads;
}

std::vector<Rank> sending_early(const std::vector<Ties>& ties) {
  const std::vector<bool> leads = leads_out(ties);
  std::vector<Rank> earliest = present_ranks(ties.size());
  for (size_t step = 0; step < ties.size(); ++step) {
    if (!leads[step] || ties[step].may_wait) continue;
    earliest[step] = 0;
    for (const size_t earlier : ties[step].follows)
      earliest[step] = std::max(earliest[step], earliest[earlier]);
  }
  // The steps that lead to a sender go no further than it does, since their results take memory.
  std::vector<Rank> ranks = present_ranks(ties.size());
  for (size_t step = ties.size(); step-- > 0;) {
    if (ties[step].feeds_another_stream) ranks[step] = earliest[step];
    for (const size_t earlier : ties[step].follows)
      ranks[earlier] = std::min(ranks[earlier], ranks[step]);
  }
  return ranks;
}

/// Ranks the steps of CPU streams by the arrival of their inputs.
class Reception {
 public:
  Reception(const std::vector<PlacedStep>& steps, const std::vector<Ties>& ties)
      : steps_(steps), ties_(ties), arrivals_(steps.size()), ranks_(present_ranks(steps.size())) {}

  std::vector<Rank> ranks() {
    std::map<int, Run> runs;
    for (size_t step = 0; step < steps_.size(); ++step) {
      if (steps_[step].stream.device.type == Device::cpu)
        add(step, runs[steps_[step].stream.index]);
    }
    for (const auto& [stream, run] : runs) rank(run);
    return std::move(ranks_);
  }

 private:
  /// Consecutive steps of a stream that feed no other, and wait for at most one.
  struct Run {
    /// The rank of the stream's step before them.
    Rank start = 0;
    std::vector<size_t> steps = {};
    std::optional<int> source = {};
    Rank last_arrival = 0;
    bool is_in_order = true;
  };

  void add(size_t step, Run& run) {
    const Ties& ties = ties_[step];
    bool stays = ties.is_action || ties.feeds_another_stream;
    std::optional<int> source;
    for (const size_t earlier : ties.follows) {
      const Stream& stream = steps_[earlier].stream;
      const bool is_other = stream != steps_[step].stream;
      arrivals_[step] = std::max(arrivals_[step], is_other ? earlier + 1 : arrivals_[earlier]);
      if (!is_other) continue;
      stays |= source && source != stream.index;
      source = stream.index;
    }
    if (stays || (source && run.source && source != run.source)) {
      rank(run);
      run = {.start = (stays ? step : run.steps.back()) + 1};
      if (stays) return;
    }
    run.steps.push_back(step);
    if (!source) return;
    run.source = source;
    run.is_in_order &= run.last_arrival <= arrivals_[step];
    run.last_arrival = arrivals_[step];
  }

  void rank(const Run& run) {
    if (run.is_in_order) return;
    Rank first_of_the_rest = steps_.size();
    for (auto step = run.steps.rbegin(); step != run.steps.rend(); ++step) {
      Rank& rank = ranks_[*step];
      // A step that needs nothing from the source stays ahead of all that it was ahead of.
      rank = arrivals_[*step] > 0 ? std::max(arrivals_[*step], run.start)
                                  : std::min(rank, first_of_the_rest);
      first_of_the_rest = std::min(first_of_the_rest, rank);
    }
  }

  const std::vector<PlacedStep>& steps_;
  const std::vector<Ties>& ties_;
  /// The rank of the last step of another stream that each needs, or zero.
  std::vector<Rank> arrivals_;
  std::vector<Rank> ranks_;
};

}  // namespace

void overlap_streams(std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes) {
  const auto is_first_stream = [&](const PlacedStep& s) { return s.stream == steps[0].stream; };
  if (std::ranges::all_of(steps, is_first_stream)) return;
  sort_by(sending_early(ties_of(steps, bytes)), steps);
  sort_by(Reception(steps, ties_of(steps, bytes)).ranks(), steps);
}

}  // namespace mlx_like::plan
