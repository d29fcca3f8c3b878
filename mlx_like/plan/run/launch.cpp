#include "mlx_like/plan/run/launch.h"

#include <algorithm>
#include <map>
#include <utility>

#include "mlx_like/graph/action_kind.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/plan/lower/debugging.h"
#include "mlx_like/plan/run/run_statuses.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/memory/pinning.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/submission.h"
#include "mlx_like/runtime/tasks/handoffs.h"

namespace mlx_like::plan {

bool is_light(const Plan::Slot& slot, const Walk& walk) {
  return walk.parameters[slot.gpu_points] <= kMaxPointsAcrossBus;
}

Place home_of(const Plan::Slot& slot, const Walk& walk) {
  if (!slot.writer) return {};
  const Place pinned{Place::Kind::pinned};
  const int64_t bytes = walk.parameters[slot.bytes];
  if (slot.writer->type == Device::cpu) {
    return slot.crosses_bus ? place_for_crossing(bytes) : Place{};
  }
  const bool for_host = slot.crosses_bus && bytes <= kMaxBytesAcrossBus && is_light(slot, walk);
  return slot.is_status_word || for_host ? pinned : place_of(*slot.writer);
}

namespace {

/// Less is not worth the checks, and a kernel may read it across the bus.
constexpr int64_t kLeastDonatedBytes = 4 * kMaxBytesAcrossBus;

bool is_exchange(const Node& node) { return action_kind_of(node) == ActionKind::exchange; }

const Contents& leaf_contents(const Plan::Slot& slot, const Walk& walk) {
  return *walk.entries[slot.leaf.value()].contents;
}

const StorageRef& leaf_storage(const Plan::Slot& slot, const Walk& walk) {
  return leaf_contents(slot, walk).storage;
}

template <class T, class... Arguments>
std::shared_ptr<T> make_in_block(Arguments&&... arguments) {
  return std::allocate_shared<T>(BlockAllocator<T>(), std::forward<Arguments>(arguments)...);
}

StorageRef new_storage(Place place, size_t bytes) {
  return make_in_block<Storage>(make_in_block<Buffer>(place, bytes));
}

StorageRef storage_for(const Plan::Slot& slot, const Walk& walk) {
  if (!slot.leaf) return new_storage(home_of(slot, walk), walk.parameters[slot.bytes]);
  const StorageRef& own = leaf_storage(slot, walk);
  // An update takes over one buffer of its target. The other copies are of the old value.
  return slot.writer ? make_in_block<Storage>(own->on(*slot.writer)) : own;
}

/// The two libraries' streams keep one order between them. A kernel of NCCL's that waits for
/// another process can block this one's driver, and with it the input of an earlier collective.
void follow_last_collective(Task& task) {
  static auto* const last = new FenceRef;
  task.wait_for(std::exchange(*last, task.fence()));
}

/// One run of a plan.
class Launch {
 public:
  Launch(const std::shared_ptr<const Plan>& plan, const Walk& walk, bool is_awaited)
      : plan_(plan),
        walk_(walk),
        params_(std::make_shared<const std::vector<int64_t>>(walk.parameters)),
        storages_(plan->slots.size()),
        tasks_(plan->stages.size()),
        statuses_(*plan, walk, checks(), is_awaited) {}

  FenceRef push(size_t stage_number) {
    const Plan::Stage& stage = plan_->stages[stage_number];
    const Segment& segment = stage.segment;
    const Device device = segment.worker->device;
    SegmentTask& task = task_of(stage_number);
    if (stage.node) task.set_site(site_of(*walk_.entries[*stage.node].node));
    if (!stage.donations.empty()) donate(stage);
    for (size_t i = 0; i < stage.bindings.size(); ++i) {
      const Plan::Binding binding = stage.bindings[i];
      const Plan::Slot& slot = plan_->slots[binding.slot];
      if (slot.predictor && segment.uses[i] != Use::read) foresee(binding.slot);
      if (slot.leaf && device.type == Device::gpu) {
        if (const auto& reader = leaf_contents(slot, walk_).gpu_reader) *reader = device;
      }
      const StorageRef& value = present_storage(binding.slot);
      Storage& storage = *value;
      if (segment.uses[i] == Use::read) note_handoff(value, task);
      if (segment.uses[i] != Use::read) {
        task.bind(storage.home());
      } else if (is_light(slot, walk_)) {
        task.bind(storage.within_reach_of(device));
      } else {
        task.bind(storage.on(device));
      }
      // From here only tasks keep the buffer, so it goes back to its pool as soon as they have run.
      if (binding.is_last) storages_[binding.slot].reset();
    }
    if (segment.action) order_action(task, segment.action->node);
    const BufferRef watched =
        stage.undoes.empty() ? nullptr : task.buffers()[segment.action->out.buffer];
    FenceRef fence = segment.worker->push(std::move(tasks_[stage_number]));
    for (const uint32_t commit : stage.undoes)
      UpdateOutcome::watch(statuses_.outcome(commit), watched);
    for (const Plan::Binding binding : stage.bindings) {
      if (!plan_->slots[binding.slot].is_tentative) upload_if_foreseen(binding.slot);
    }
    return fence;
  }

  void push(const Plan::Rollbacks& group, Backlog& backlog) {
    auto [task, words] = statuses_.next_rollback();
    if (group.worker->is_shared()) {
      // The first run launches every kernel, since a later one may find the stream parked.
      const bool is_first = !group.on_device || !group.on_device->has_run();
      if (is_first || !words.empty()) roll_back_on_device(group, words, backlog);
      if (is_first) task->load_kernels();
    }
    for (const Rollback& value : group.values) {
      task->add(storage_of(value.target), present_storage(value.earlier),
                (*params_)[value.earlier_offset]);
    }
    backlog.add(group.worker->push(std::move(task)));
    for (const Rollback& value : group.values) upload_if_foreseen(value.target);
  }

  void give_contents(const Result& result) {
    auto contents = std::make_unique_for_overwrite<Contents>();
    contents->storage = storage_of(result.buffer);
    contents->offset = (*params_)[result.layout.offset];
    for (const Param stride : result.layout.strides)
      contents->strides.push_back((*params_)[stride]);
    contents->index_status = statuses_.index_status(result.node);
    contents->notice = statuses_.notice(result.node);
    if (const auto& predictor = plan_->slots[result.buffer].predictor)
      contents->gpu_reader = predictor->reader();
    walk_.entries[result.node].node->contents.store(contents.release(), std::memory_order_release);
  }

 private:
  void order_action(SegmentTask& task, uint32_t entry) {
    const Node& node = *walk_.entries[entry].node;
    if (is_exchange(node)) {
      // Its own status has the check that it makes.
      if (!node.inputs.empty() && !node.inputs[0]->is_literal())
        task.depend_on(statuses_.index_status(node.inputs[0]->walk_index));
    } else if (task.runs_user_code()) {
      task.depend_on(statuses_.index_status(entry));
    }
    if (is_collective(node)) follow_last_collective(task);
  }

  void roll_back_on_device(const Plan::Rollbacks& group, std::span<const BufferRef> words,
                           Backlog& backlog) {
    std::shared_ptr<DeviceRollback>& rollback = group.on_device;
    if (!rollback) rollback = std::make_shared<DeviceRollback>(*group.worker, group.values.size());
    BufferRef& flag = flags_[{group.commit, group.worker.get()}];
    if (!flag) flag = rollback->queue_flag(words, backlog);
    std::vector<DeviceRollback::Value> values;
    values.reserve(group.values.size());
    for (const Rollback& value : group.values) {
      values.push_back({storage_of(value.target)->home(),
                        present_storage(value.earlier)->within_reach_of(group.worker->device),
                        (*params_)[value.earlier_offset]});
    }
    rollback->queue_copies(flag, values, backlog);
  }

  void donate(const Plan::Stage& stage) {
    const Worker& worker = *stage.segment.worker;
    // Another framework may be capturing, and each replay would start from the last one's result.
    if (worker.is_shared()) return;
    SmallVector<uint32_t> donors;
    for (const Donation& donation : stage.donations) {
      const uint32_t donor = stage.bindings[donation.donor].slot;
      const uint32_t heir = stage.bindings[donation.heir].slot;
      const int64_t bytes = walk_.parameters[plan_->slots[heir].bytes];
      if (bytes < kLeastDonatedBytes || storages_[heir] || is_held(donor) ||
          std::ranges::find(donors, donor) != donors.end() ||
          !donation.is_in_place(stage.segment, walk_.parameters)) {
        continue;
      }
      const StorageRef& value = present_storage(donor);
      const Buffer& home = *value->home();
      if (value.use_count() != 1 || home.is_shared() || std::cmp_not_equal(home.bytes(), bytes))
        continue;
      const BufferRef& buffer = value->on(worker.device);
      if (buffer->place() != home_of(plan_->slots[heir], walk_) || !buffer->is_movable() ||
          !buffer->can_be_overwritten_by(worker)) {
        continue;
      }
      if (donors.empty()) Pool::of(buffer->place()).note_peak();
      donors.push_back(donor);
      storages_[heir] = make_in_block<Storage>(buffer);
    }
  }

  /// Whether it is a leaf that outlives this evaluation.
  bool is_held(uint32_t slot) const {
    const std::optional<uint32_t>& leaf = plan_->slots[slot].leaf;
    return leaf && walk_.entries[*leaf].references > walk_.entries[*leaf].edges;
  }

  /// If a GPU will want the result, it is made where it can be uploaded from.
  void foresee(uint32_t number) {
    const Plan::Slot& slot = plan_->slots[number];
    const int64_t bytes = walk_.parameters[slot.bytes];
    const std::optional<Device> gpu = slot.predictor->renew(bytes);
    // A wrong guess must be able to make room for others.
    if (!gpu || !is_spilling_allowed()) return;
    storages_[number] = new_storage(place_for_crossing(bytes), bytes);
    uploads_.emplace(number, *gpu);
  }

  void upload_if_foreseen(uint32_t slot) {
    if (uploads_.empty()) return;
    if (const auto upload = uploads_.extract(slot)) storages_[slot]->on(upload.mapped());
  }

  const StorageRef& present_storage(uint32_t number) {
    const Plan::Slot& slot = plan_->slots[number];
    return slot.leaf && !slot.writer ? leaf_storage(slot, walk_) : storage_of(number);
  }

  const StorageRef& storage_of(uint32_t slot) {
    if (!storages_[slot]) storages_[slot] = storage_for(plan_->slots[slot], walk_);
    return storages_[slot];
  }

  SegmentTask& task_of(size_t stage) {
    if (!tasks_[stage]) {
      const Segment& segment = plan_->stages[stage].segment;
      tasks_[stage] = std::make_unique<SegmentTask>(
          std::shared_ptr<const Segment>(plan_, &segment), params_,
          segment.action ? walk_.entries[segment.action->node].node->action : nullptr);
    }
    return *tasks_[stage];
  }

  std::vector<IndexCheck> checks() {
    std::vector<IndexCheck> all;
    for (const PlannedCheck& check : plan_->checks) {
      const Node& node = *walk_.entries[check.node].node;
      const std::string_view op = walk_.is_debugged() ? site_of(node) : check.op;
      SegmentTask& task = task_of(check.stage);
      all.push_back({is_exchange(node) ? task.make_status_word() : storage_of(check.word)->home(),
                     task.fence(), op, (*params_)[check.extent], check.is_unsigned});
    }
    return all;
  }

  const std::shared_ptr<const Plan>& plan_;
  const Walk& walk_;
  const std::shared_ptr<const std::vector<int64_t>> params_;
  std::vector<StorageRef> storages_;
  std::vector<std::unique_ptr<SegmentTask>> tasks_;
  /// The results that go to a GPU as soon as their last writer is queued.
  std::map<uint32_t, Device> uploads_;
  /// For a commit and a stream, where the device learns of a bad index.
  std::map<std::pair<uint32_t, const Worker*>, BufferRef> flags_;
  RunStatuses statuses_;
};

}  // namespace

void launch(const std::shared_ptr<const Plan>& plan, const Walk& walk, Backlog& backlog,
            bool is_awaited) {
  for (const Plan::Stage& stage : plan->stages) check_usable(*stage.segment.worker);
  Launch run(plan, walk, is_awaited);
  for (size_t stage = 0; stage < plan->stages.size(); ++stage) {
    backlog.add(run.push(stage));
    for (const Plan::Rollbacks& group : plan->stages[stage].rollbacks) run.push(group, backlog);
  }
  for (const Result& result : plan->results) run.give_contents(result);
  count(Counter::in_place_updates, plan->in_place_updates);
  count(Counter::bytes_copied, walk.parameters[plan->copied_bytes]);
}

}  // namespace mlx_like::plan
