#include "mlx_like/plan/assemble/segments.h"

#include <algorithm>
#include <map>
#include <set>

#include "mlx_like/plan/assemble/order.h"

namespace mlx_like::plan {
namespace {

constexpr size_t kMaxSegmentSteps = 512;
/// A small region rests for this many steps, so that its reuse does not keep them from overlapping.
constexpr size_t kRestSteps = 8;
/// A temporary that lives longer takes no larger region, which the next steps would want again.
constexpr size_t kLongLife = 32;

/// Stretches of an arena, each of which serves one temporary at a time.
class Regions {
 public:
  explicit Regions(Symbols& symbols) : symbols_(symbols) {}

  /// Any free region would do. One of about the right size wastes least.
  size_t take(Sym bytes, size_t life) {
    const int64_t size = symbols_.peek(bytes);
    auto fit = free_.lower_bound(size);
    if (fit == free_.end() || fit->first / (life > kLongLife ? 1 : 2) > size) {
      fit = fit == free_.begin() ? free_.end() : std::prev(fit);
    }
    if (fit == free_.end() || fit->first < size / 2) {
      sizes_.push_back(bytes);
      return sizes_.size() - 1;
    }
    const size_t region = fit->second;
    free_.erase(fit);
    sizes_[region] = symbols_.max(sizes_[region], bytes);
    return region;
  }

  void release(size_t region) { free_.emplace(symbols_.peek(sizes_[region]), region); }

  /// Each region's offset, and last the arena's size.
  std::vector<Sym> offsets() {
    std::vector<Sym> offsets{symbols_.zero()};
    for (const Sym size : sizes_)
      offsets.push_back(symbols_.add(offsets.back(), symbols_.round_up(size, kBufferAlignment)));
    return offsets;
  }

 private:
  Symbols& symbols_;
  std::vector<Sym> sizes_;
  std::multimap<int64_t, size_t> free_;
};

}  // namespace

std::vector<std::vector<size_t>> cut_into_segments(
    const std::vector<PlacedStep>& steps, const std::vector<int64_t>& bytes,
    const std::vector<std::optional<size_t>>& begins_after) {
  std::vector<bool> waits(steps.size());
  std::vector<bool> signals(steps.size());
  std::vector<std::optional<size_t>> writer(bytes.size());
  std::vector<int64_t> allocated(steps.size());
  std::set<std::pair<size_t, int>> edges;
  for (size_t i = 0; i < steps.size(); ++i) {
    for_each_access(steps[i].step, [&](const Access& access, Use use) {
      std::optional<size_t>& producer = writer[access.buffer];
      if (use != Use::read) {
        if (!producer) allocated[i] += bytes[access.buffer];
        producer = i;
      } else if (producer && steps[*producer].stream != steps[i].stream &&
                 edges.emplace(*producer, steps[i].stream.index).second) {
        waits[i] = true;
        signals[*producer] = true;
      }
    });
  }

  std::vector<std::vector<size_t>> segments;
  std::vector<int64_t> segment_bytes;
  std::map<int, size_t> open;
  for (size_t i = 0; i < steps.size(); ++i) {
    const int stream = steps[i].stream.index;
    // An action is a segment by itself, so that its failure spoils nothing else.
    const bool alone = std::holds_alternative<ActionStep>(steps[i].step);
    if (waits[i] || alone || !open.contains(stream) ||
        segments[open[stream]][0] <= begins_after[i] ||
        steps[segments[open[stream]][0]].node != steps[i].node ||
        segment_bytes[open[stream]] + allocated[i] > kMaxSegmentBytes) {
      open[stream] = segments.size();
      segments.emplace_back();
      segment_bytes.push_back(0);
    }
    segment_bytes[open[stream]] += allocated[i];
    std::vector<size_t>& segment = segments[open[stream]];
    segment.push_back(i);
    if (signals[i] || alone || segment.size() == kMaxSegmentSteps) open.erase(stream);
  }
  return segments;
}

void lay_out_arena(Symbols& symbols, const std::vector<Sym>& bytes, Segment& segment) {
  const auto for_each_temporary = [&](size_t step, const auto& visit) {
    for_each_access(segment.steps[step], [&](const Access& access, Use) {
      if (access.buffer >= segment.uses.size()) visit(access.buffer - segment.uses.size());
    });
  };
  std::vector<std::optional<size_t>> last_step(bytes.size());
  for (size_t step = 0; step < segment.steps.size(); ++step) {
    for_each_temporary(step, [&](size_t temporary) { last_step[temporary] = step; });
  }

  Regions regions(symbols);
  std::vector<std::optional<size_t>> region_of(bytes.size());
  std::vector<SmallVector<size_t>> free_from(segment.steps.size() + kRestSteps);
  for (size_t step = 0; step < segment.steps.size(); ++step) {
    for (const size_t region : free_from[step]) regions.release(region);
    for_each_temporary(step, [&](size_t temporary) {
      if (region_of[temporary]) return;
      region_of[temporary] = regions.take(bytes[temporary], last_step[temporary].value() - step);
    });
    for_each_temporary(step, [&](size_t temporary) {
      if (last_step[temporary] != step) return;
      last_step[temporary].reset();
      const bool is_small = symbols.peek(bytes[temporary]) <= kSmallResult;
      free_from[step + (is_small ? kRestSteps : 1)].push_back(region_of[temporary].value());
    });
  }

  const std::vector<Sym> offsets = regions.offsets();
  for (const auto& region : region_of) segment.arena_offsets.push_back(offsets[region.value()]);
  for (const Sym size : bytes) segment.temporary_bytes.push_back(size);
  segment.arena_bytes = offsets.back();
}

}  // namespace mlx_like::plan
