#include "mlx_like/plan/loops/plan_loops.h"

#include <algorithm>
#include <array>
#include <deque>

#include "mlx_like/plan/loops/stamp.h"
#include "mlx_like/plan/lower/lowering.h"

namespace mlx_like::plan {
namespace {

constexpr int64_t kMinItems = 128;

/// In the order in which they are tried. The planner may need an iteration to settle, and may store
/// a running value only every second or third time.
constexpr std::array<LoopGuess::Cut, 5> kCuts{
    {{true, 0, 1}, {false, 1, 1}, {true, 1, 1}, {false, 1, 2}, {false, 2, 6}}};

class LoopPlanner {
 public:
  LoopPlanner(const std::vector<Item>& items, const FinishSteps& finish)
      : items_(items), finish_(finish) {}

  std::optional<std::vector<PlacedStep>> run(Draft& draft) {
    for (LoopGuess& guess : guess_loops(items_)) {
      const Loop loop = guess.cut(kCuts[0]);
      if (loop.iterations * loop.length() >= std::ssize(items_) / kMaxLoops)
        candidates_.push_back({std::move(guess)});
    }
    // Attempts that fail may add this much to the time of planning every item.
    int64_t budget = std::ssize(items_) / 2;
    while (true) {
      const std::vector<Loop> loops = foldable_loops(draft.symbols);
      budget -= std::ssize(items_);
      for (const Loop& loop : loops) budget += (loop.iterations - kRounds) * loop.length();
      if (budget < 0) return {};
      Draft attempt = draft;
      if (auto steps = try_with(loops, attempt)) {
        draft = std::move(attempt);
        return steps;
      }
    }
  }

 private:
  struct Candidate {
    LoopGuess guess;
    size_t cut = 0;
  };

  /// One for each candidate that is left.
  std::vector<Loop> foldable_loops(const Symbols& symbols) {
    std::vector<Loop> loops;
    for (Candidate& candidate : candidates_) {
      for (size_t& next = candidate.cut; next < kCuts.size(); ++next) {
        Loop loop = candidate.guess.cut(kCuts[next]);
        if (!can_fold(items_, loop, symbols)) continue;
        loops.push_back(std::move(loop));
        break;
      }
    }
    std::erase_if(candidates_, [](const Candidate& c) { return c.cut >= kCuts.size(); });
    return loops;
  }

  /// If it fails, some candidate has moved on to its next cut.
  std::optional<std::vector<PlacedStep>> try_with(const std::vector<Loop>& loops, Draft& draft) {
    const FoldedGraph graph = fold(items_, loops, draft.symbols);
    FoldedPlan plan{graph, draft, {}, {}};
    const auto note = [&](const Value& value) {
      plan.lowered.push_back({value, draft.buffers.size(), draft.steps.size(),
                              draft.joined_readers.size(), draft.results.size(),
                              draft.in_place_updates, draft.copied_bytes});
    };
    plan.lowered.reserve(graph.items.size() + 1);
    note({});
    lower(graph.items, draft, debug::Mode::off, note);
    plan.steps = finish_(draft);
    for (PlannedCheck& check : draft.checks) {
      if (check.indices) check.indices = graph.originals[*check.indices];
    }

    std::deque<Stamp> stamps;
    bool all_fit = true;
    for (size_t i = 0; i < loops.size(); ++i) {
      if (stamps.emplace_back(plan, graph.loops[i]).fits()) continue;
      ++candidates_[i].cut;
      all_fit = false;
    }
    if (!all_fit) return {};
    for (size_t i = 0; i < loops.size(); ++i) {
      if (stamps[i].unfold(items_)) continue;
      ++candidates_[i].cut;
      return {};
    }
    std::ranges::stable_sort(draft.checks, {}, &PlannedCheck::position);
    order_rollbacks(draft);
    return write_steps(plan, stamps);
  }

  std::optional<std::vector<PlacedStep>> write_steps(FoldedPlan& plan, std::deque<Stamp>& stamps) {
    struct Job {
      Stamp::Pattern pattern;
      size_t loop;
    };
    std::vector<Job> jobs;
    size_t count = plan.steps.size();
    for (size_t loop = 0; loop < stamps.size(); ++loop) {
      for (const Stamp::Pattern& pattern : stamps[loop].patterns()) {
        jobs.push_back({pattern, loop});
        count += pattern.count * (plan.graph.loops[loop].loop.iterations - kRounds);
      }
    }
    std::ranges::sort(jobs, {}, [](const Job& job) { return job.pattern.first; });
    std::vector<PlacedStep> steps;
    steps.reserve(count);
    size_t next = 0;
    const auto keep_up_to = [&](size_t end) {
      for (; next < end; ++next) steps.push_back(std::move(plan.steps[next]));
    };
    for (const auto& [pattern, loop] : jobs) {
      // A step that serves two loops at once.
      if (pattern.first < next) {
        ++candidates_[loop].cut;
        return {};
      }
      keep_up_to(pattern.first);
      stamps[loop].write(pattern, steps);
      next += 2 * pattern.count;
    }
    keep_up_to(plan.steps.size());
    return steps;
  }

  /// Each takes a pass over all items, so a loop must hold at least this share of them.
  static constexpr int64_t kMaxLoops = 32;

  const std::vector<Item>& items_;
  const FinishSteps& finish_;
  std::vector<Candidate> candidates_;
};

}  // namespace

std::optional<std::vector<PlacedStep>> plan_loops_once(const std::vector<Item>& items, Draft& draft,
                                                       const FinishSteps& finish) {
  if (std::ssize(items) < kMinItems) return {};
  return LoopPlanner(items, finish).run(draft);
}

}  // namespace mlx_like::plan
