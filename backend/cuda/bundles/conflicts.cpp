#include "backend/cuda/bundles/conflicts.h"

#include <algorithm>
#include <cstdlib>

#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::cuda {
namespace {

/// The bytes that a store writes.
class Region {
 public:
  Region(const FusedStep& step, const Instruction& store, const Arguments& arguments)
      : buffer(step.operands[store.slot].buffer),
        element_(static_cast<int64_t>(size_of(store.dtype))),
        first_(arguments[step.operands[store.slot].offset] * element_) {
    for (size_t axis = 0; axis < step.extents.size(); ++axis) {
      const int64_t stride = arguments[step.operands[store.slot].strides[axis]] * element_;
      const int64_t reach = stride * (arguments[step.extents[axis]] - 1);
      if (reach != 0) axes_.push_back({std::abs(stride), std::abs(reach)});
      first_ += std::min<int64_t>(reach, 0);
    }
  }

  /// Whether one lies after the other, in the whole buffer or within each step along an axis.
  bool is_apart_from(const Region& other) const {
    const auto take_turns = [&](int64_t period) {
      const int64_t distance = ((other.first_ - first_) % period + period) % period;
      return distance >= width_within(period) && distance + other.width_within(period) <= period;
    };
    return take_turns(kLongerThanAnyBuffer) ||
           std::ranges::any_of(axes_, take_turns, &Axis::stride);
  }

  uint32_t buffer;

 private:
  static constexpr int64_t kLongerThanAnyBuffer = int64_t{1} << 60;

  struct Axis {
    int64_t stride, reach;
  };

  int64_t width_within(int64_t period) const {
    int64_t width = element_;
    for (const Axis& axis : axes_) width += axis.stride % period == 0 ? 0 : axis.reach;
    return width;
  }

  int64_t element_, first_;
  SmallVector<Axis> axes_;
};

std::vector<Region> regions_of(const Step& step, const Arguments& arguments) {
  const auto& fused = std::get<FusedStep>(step);
  std::vector<Region> regions;
  for (const Instruction& instruction : fused.program->instructions) {
    if (instruction.code == Instruction::Code::store)
      regions.emplace_back(fused, instruction, arguments);
  }
  return regions;
}

}  // namespace

Conflicts::Conflicts(std::span<const Step> steps, const Arguments& arguments)
    : steps_(steps), kinds_(steps.size() * steps.size()) {
  for (size_t later = 0; later < steps.size(); ++later) {
    for (size_t earlier = 0; earlier < later; ++earlier) {
      const bool are_fused = std::holds_alternative<FusedStep>(steps[earlier]) &&
                             std::holds_alternative<FusedStep>(steps[later]);
      Kind& kind = kinds_[later * steps.size() + earlier];
      for_each_access(steps[earlier], [&](const Access& first, Use first_use) {
        for_each_access(steps[later], [&](const Access& second, Use second_use) {
          if (arguments.buffers[first.buffer] != arguments.buffers[second.buffer] ||
              (first_use == Use::read && second_use == Use::read)) {
            return;
          }
          const bool share_target = are_fused && first.buffer == second.buffer &&
                                    first_use == Use::write && second_use == Use::write;
          kind = std::max(kind, share_target ? Kind::same_target : Kind::certain);
        });
      });
    }
  }
}

bool Conflicts::between(size_t earlier, size_t later, const Arguments& arguments) const {
  const Kind kind = kinds_[later * steps_.size() + earlier];
  if (kind != Kind::same_target) return kind == Kind::certain;
  const std::vector<Region> others = regions_of(steps_[later], arguments);
  return std::ranges::any_of(regions_of(steps_[earlier], arguments), [&](const Region& region) {
    return std::ranges::any_of(others, [&](const Region& other) {
      return region.buffer == other.buffer && !region.is_apart_from(other);
    });
  });
}

}  // namespace mlx_like::cuda
