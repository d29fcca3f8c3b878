#include "mlx_like/plan/assemble/order.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <tuple>

namespace mlx_like::plan {
namespace {

/// A step boils its inputs down if they are this many times its results.
constexpr int64_t kBoilingRatio = 8;
/// Of a buffer's readers that have not run, only the first few are considered.
constexpr size_t kMaxConsidered = 8;
/// An order that needs no more bytes than this is good enough.
constexpr int64_t kNegligiblePeak = 16 * kSmallResult;

class Orderer {
 public:
  Orderer(const std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
          const std::vector<Result>& results)
      : steps_(steps), bytes_(bytes), vertices_(steps.size()), lives_(bytes.size()) {
    for (size_t step = 0; step < steps.size(); ++step) connect(step);
    for (const Result& result : results) lives_[result.buffer].is_result = true;
  }

  /// `base` is an order in which the steps could run. It may be called once.
  std::vector<size_t> order(const std::vector<size_t>& base) {
    for (const size_t step : base) {
      if (!vertices_[step].is_placed) place(step);
      for (; !candidates_.empty(); candidates_.pop_front()) {
        if (should_run_now(candidates_.front(), vertices_[step].stretch))
          place(candidates_.front().step);
      }
    }
    return std::move(order_);
  }

  /// The most bytes that were alive at once in that order.
  int64_t peak() const { return peak_; }

  /// A depth-first order that takes each step's longest chain of inputs first. No step leaves its
  /// stretch, and an action stays at the end of its own.
  std::vector<size_t> longest_chains_first() const {
    std::vector<size_t> depths(steps_.size());
    std::vector<SmallVector<size_t>> inputs(steps_.size());
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const size_t next : vertices_[step].successors) {
        if (vertices_[next].stretch != vertices_[step].stretch) continue;
        depths[next] = std::max(depths[next], depths[step] + 1);
        inputs[next].push_back(step);
      }
    }
    std::vector<size_t> roots(steps_.size());
    std::iota(roots.begin(), roots.end(), size_t{0});
    std::ranges::stable_sort(roots, {}, [&](size_t step) {
      return std::tuple(vertices_[step].stretch,
                        std::holds_alternative<ActionStep>(steps_[step].step), ~depths[step]);
    });
    // They are taken from the back.
    for (SmallVector<size_t>& list : inputs)
      std::ranges::sort(list, {}, [&](size_t step) { return std::pair(depths[step], ~step); });

    std::vector<size_t> order;
    std::vector<size_t> path;
    std::vector<bool> is_met(steps_.size());
    const auto meet = [&](size_t step) {
      if (!is_met[step]) path.push_back(step);
      is_met[step] = true;
    };
    for (const size_t root : roots) {
      for (meet(root); !path.empty();) {
        SmallVector<size_t>& left = inputs[path.back()];
        if (left.empty()) {
          order.push_back(path.back());
          path.pop_back();
        } else {
          const size_t input = left.back();
          left.pop_back();
          meet(input);
        }
      }
    }
    return order;
  }

 private:
  struct Vertex {
    SmallVector<BufferId> reads;
    SmallVector<size_t> successors;
    int64_t allocated = 0;
    uint32_t waits_for = 0;
    /// An action has effects, and a wait for another stream holds up all that follows it.
    bool is_pinned = false;
    /// How many actions and changes of stream lie before it.
    uint32_t stretch = 0;
    bool is_placed = false;
  };

  struct Life {
    std::optional<size_t> writer;
    SmallVector<size_t> readers;
    /// Positions in `readers`: the first since the last write, and the first that has not run.
    size_t first_since_write = 0;
    size_t first_left = 0;
    size_t readers_left = 0;
    bool is_result = false;
  };

  struct Candidate {
    size_t step;
    bool is_sibling;
  };

  void connect(size_t step) {
    Vertex& vertex = vertices_[step];
    vertex.is_pinned = std::holds_alternative<ActionStep>(steps_[step].step);
    if (step > 0) {
      const bool is_new = std::holds_alternative<ActionStep>(steps_[step - 1].step) ||
                          steps_[step - 1].stream != steps_[step].stream;
      vertex.stretch = vertices_[step - 1].stretch + (is_new ? 1 : 0);
    }
    const auto follow = [&](size_t earlier) {
      if (earlier == step) return;
      vertices_[earlier].successors.push_back(step);
      ++vertex.waits_for;
      vertex.is_pinned |= steps_[earlier].stream != steps_[step].stream;
    };
    for_each_access(steps_[step].step, [&](const Access& access, Use use) {
      Life& life = lives_[access.buffer];
      if (life.writer) follow(*life.writer);
      if (use != Use::read) {
        if (!life.writer) vertex.allocated += bytes_[access.buffer];
        for (size_t& i = life.first_since_write; i < life.readers.size(); ++i)
          follow(life.readers[i]);
        life.writer = step;
      } else if (life.readers.empty() || life.readers.back() != step) {
        life.readers.push_back(step);
        ++life.readers_left;
        vertex.reads.push_back(access.buffer);
      }
    });
  }

  void place(size_t step) {
    Vertex& vertex = vertices_[step];
    vertex.is_placed = true;
    order_.push_back(step);
    alive_ += vertex.allocated;
    peak_ = std::max(peak_, alive_);
    for (const BufferId buffer : vertex.reads) {
      Life& life = lives_[buffer];
      if (--life.readers_left == 0 && !life.is_result) alive_ -= bytes_[buffer];
      if (bytes_[buffer] == 0) continue;
      size_t& first = life.first_left;
      while (first < life.readers.size() && vertices_[life.readers[first]].is_placed) ++first;
      const size_t end = std::min(life.readers.size(), first + kMaxConsidered);
      for (size_t i = first; i < end; ++i) candidates_.push_back({life.readers[i], true});
    }
    for (const size_t next : vertex.successors) {
      if (--vertices_[next].waits_for == 0) candidates_.push_back({next, false});
    }
  }

  bool should_run_now(const Candidate& candidate, uint32_t stretch) const {
    const Vertex& vertex = vertices_[candidate.step];
    if (vertex.is_placed || vertex.is_pinned || vertex.waits_for > 0) return false;
    // A leaf may still be waiting for an action or a stream that the step would overtake.
    const auto is_unread_leaf = [this](BufferId buffer) {
      return bytes_[buffer] == 0 && lives_[buffer].readers_left == lives_[buffer].readers.size();
    };
    if (vertex.stretch != stretch && std::ranges::any_of(vertex.reads, is_unread_leaf))
      return false;
    if (candidate.is_sibling && vertex.allocated <= kSmallResult) return true;
    int64_t read = 0;
    int64_t freed = 0;
    for (const BufferId buffer : vertex.reads) {
      const Life& life = lives_[buffer];
      if (life.is_result) continue;
      read += bytes_[buffer];
      if (life.readers_left == 1) freed += bytes_[buffer];
    }
    return vertex.allocated <= std::max(freed, read / kBoilingRatio);
  }

  const std::vector<PlacedStep>& steps_;
  const std::vector<int64_t>& bytes_;
  std::vector<Vertex> vertices_;
  std::vector<Life> lives_;
  std::deque<Candidate> candidates_;
  std::vector<size_t> order_;
  int64_t alive_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

void reorder(std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
             const std::vector<Result>& results) {
  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), size_t{0});
  Orderer as_walked(steps, bytes, results);
  order = as_walked.order(order);
  if (as_walked.peak() > kNegligiblePeak) {
    Orderer by_chains(steps, bytes, results);
    std::vector<size_t> other = by_chains.order(by_chains.longest_chains_first());
    if (by_chains.peak() < as_walked.peak() / 3 * 2) order = std::move(other);
  }
  if (std::ranges::is_sorted(order)) return;
  std::vector<PlacedStep> ordered;
  ordered.reserve(steps.size());
  for (const size_t step : order) ordered.push_back(std::move(steps[step]));
  steps = std::move(ordered);
}

}  // namespace mlx_like::plan
