#include "mlx_like/plan/launch.h"

#include "mlx_like/graph/contents.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/submission.h"
#include "mlx_like/runtime/transfer.h"

namespace mlx_like::plan {
namespace {

bool is_light(const Plan::Slot& slot, const Walk& walk) {
  return walk.parameters[slot.gpu_points] <= kMaxPointsAcrossBus;
}

Place home_of(const Plan::Slot& slot, const Walk& walk) {
  if (!slot.writer) return {};
  const Place pinned{Place::Kind::pinned};
  const int64_t bytes = walk.parameters[slot.bytes];
  if (slot.writer->type == Device::cpu) {
    return slot.crosses_bus && static_cast<size_t>(bytes) <= kMaxPinnedBytes ? pinned : Place{};
  }
  const bool for_host = slot.crosses_bus && bytes <= kMaxBytesAcrossBus && is_light(slot, walk);
  return slot.is_status_word || for_host ? pinned : place_of(*slot.writer);
}

StorageRef storage_for(const Plan::Slot& slot, const Walk& walk) {
  if (!slot.leaf) {
    return std::make_shared<Storage>(
        std::make_shared<Buffer>(home_of(slot, walk), walk.parameters[slot.bytes]));
  }
  const StorageRef& own = walk.entries[*slot.leaf].node->contents.load()->storage;
  // An update takes over one buffer of its target. The other copies are of the old value.
  return slot.writer ? std::make_shared<Storage>(own->on(*slot.writer)) : own;
}

}  // namespace

std::vector<StorageRef> launch(const std::shared_ptr<const Plan>& plan, const Walk& walk,
                               Backlog& backlog) {
  for (const Plan::Stage& stage : plan->stages) check_usable(*stage.segment.worker);
  std::vector<StorageRef> storages(plan->slots.size());
  const auto storage_of = [&](uint32_t slot) -> Storage& {
    if (!storages[slot]) storages[slot] = storage_for(plan->slots[slot], walk);
    return *storages[slot];
  };

  const auto params = std::make_shared<const std::vector<int64_t>>(walk.parameters);
  for (const Plan::Stage& stage : plan->stages) {
    const Segment& segment = stage.segment;
    const Device device = segment.worker->device;
    auto task = std::make_unique<SegmentTask>(
        std::shared_ptr<const Segment>(plan, &segment), params,
        segment.action ? walk.entries[segment.action->node].node->action : nullptr);
    for (size_t i = 0; i < stage.bindings.size(); ++i) {
      const Plan::Binding binding = stage.bindings[i];
      Storage& storage = storage_of(binding.slot);
      if (segment.uses[i] != Use::read) {
        task->bind(storage.home());
      } else if (is_light(plan->slots[binding.slot], walk)) {
        task->bind(storage.within_reach_of(device));
      } else {
        task->bind(storage.on(device));
      }
      // From here only tasks keep the buffer, so it goes back to its pool as soon as they have run.
      if (binding.is_last) storages[binding.slot].reset();
    }
    backlog.add(segment.worker->push(std::move(task)));
  }
  for (const Result& result : plan->results) storage_of(result.buffer);

  if (plan->in_place_updates > 0) count(Counter::in_place_updates, plan->in_place_updates);
  if (const int64_t bytes = walk.parameters[plan->copied_bytes])
    count(Counter::bytes_copied, bytes);
  return storages;
}

}  // namespace mlx_like::plan
