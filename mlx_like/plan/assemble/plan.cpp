#include "mlx_like/plan/assemble/plan.h"

#include <limits>
#include <map>

#include "mlx_like/plan/assemble/order.h"
#include "mlx_like/plan/assemble/rollback_order.h"
#include "mlx_like/plan/assemble/segments.h"
#include "mlx_like/plan/assemble/stream_overlap.h"
#include "mlx_like/plan/assemble/update_order.h"
#include "mlx_like/plan/assemble/weight_copies.h"
#include "mlx_like/plan/chunks/row_chunks.h"
#include "mlx_like/plan/loops/plan_loops.h"
#include "mlx_like/plan/lower/epilogues.h"
#include "mlx_like/plan/lower/lowering.h"
#include "mlx_like/plan/lower/packed_keys.h"
#include "mlx_like/plan/passes/joined_outputs.h"
#include "mlx_like/plan/passes/narrow_stores.h"
#include "mlx_like/plan/passes/product_fusion.h"
#include "mlx_like/plan/passes/recompute.h"
#include "mlx_like/plan/passes/thin/thin_products.h"
#include "mlx_like/runtime/host/interrupts.h"

namespace mlx_like::plan {
namespace {

/// What the steps do with one of the draft's buffers.
struct Usage {
  std::optional<size_t> segment;
  bool outlives_segment = false;
  bool is_result = false;
  bool is_status_word = false;
  std::optional<Device> writer;
  size_t writing_segment = 0;
  int writes = 0;
  bool is_written_by_action = false;
  bool wanted_on_cpu = false;
  bool wanted_on_gpu = false;
  std::optional<Sym> gpu_points;
  std::optional<uint32_t> slot;
  /// Its number in the last stage that touches it, of those so far.
  std::optional<uint32_t> stage;
  uint32_t number = 0;
};

class Assembler {
 public:
  explicit Assembler(const Walk& walk) : walk_(walk), draft_(walk.parameters, walk.gpu_limit) {}

  Plan assemble(Loops loops) {
    make_steps(loops);
    find_repeated_checks(draft_);
    host_calls_ = host_calls_of_commits(draft_, walk_);
    const bool reads_commits = reads_committed_values(draft_, steps_);
    std::vector<int64_t> bytes = allocated_bytes();
    if (!walk_.is_debugged()) {
      try_order(reads_commits, [&] { reorder(steps_, bytes, draft_.results); });
      if (!reads_commits) plan_.rematerialized = rematerialize(draft_, steps_, allocated_);
      for (size_t id = bytes.size(); id < draft_.buffers.size(); ++id)
        bytes.push_back(draft_.symbols.peek(draft_.buffers[id].bytes));
      if (!reads_commits && plan_.rematerialized.values.empty())
        copy_weights_first(draft_, steps_, bytes);
      try_order(reads_commits, [&] { overlap_streams(steps_, bytes); });
      const auto is_awaited = static_cast<Sym>(walk_.parameters.size() - 1);
      try_order(reads_commits, [&] { order_updates(draft_, steps_, bytes, is_awaited); });
    }
    usages_.resize(draft_.buffers.size());
    const RollbackOrder rollback_order = RollbackOrder::of(draft_, steps_, host_calls_).value();
    const auto segments = cut_into_segments(steps_, bytes, rollback_order.of_reader);
    for (size_t segment = 0; segment < segments.size(); ++segment) {
      for (const size_t step : segments[segment]) survey(steps_[step], segment);
    }
    for (const Result& result : draft_.results) {
      usages_[result.buffer].outlives_segment = usages_[result.buffer].is_result = true;
      usages_[result.buffer].wanted_on_cpu |= walk_.entries[result.node].is(Walk::kForHost);
    }

    for (const Commit& commit : draft_.commits) {
      for (const Rollback& rollback : commit.rollbacks)
        usages_[rollback.target].outlives_segment = usages_[rollback.earlier].outlives_segment =
            true;
    }
    for (const PlacedStep& placed : steps_) note_gpu_points(placed);
    for (const auto& segment : segments) add_stage(segment);
    link_segments();
    add_rollbacks(segments, rollback_order);
    for (Result result : draft_.results) {
      result.buffer = slot_of(result.buffer);
      plan_.results.push_back(std::move(result));
    }
    for (PlannedCheck check : draft_.checks) {
      check.stage = static_cast<uint32_t>(usages_[check.word].writing_segment);
      check.word = slot_of(check.word);
      plan_.checks.push_back(check);
    }
    plan_.check_flow = StatusFlow::of_checks(draft_);
    plan_.notice_flow = StatusFlow::of_notices(draft_);
    mark_last_bindings();
    for (Plan::Stage& stage : plan_.stages) add_donations(stage);
    plan_.in_place_updates = draft_.in_place_updates;
    plan_.copied_bytes = draft_.copied_bytes;
    plan_.chunked_products = std::move(draft_.chunked_products);
    plan_.formulas = draft_.symbols.take_formulas();
    return std::move(plan_);
  }

 private:
  void make_steps(Loops loops) {
    FlatGraph graph = flatten(walk_, draft_.symbols, draft_.ancestry);
    if (!walk_.is_debugged()) {
      read_packed_keys_in_place(graph);
      split_into_row_chunks(graph, draft_);
      fold_epilogues(graph);
    }
    if (loops == Loops::stamped && !walk_.is_debugged()) {
      auto steps = plan_loops_once(graph.items, draft_, [this](Draft& d) { return finish(d); });
      plan_.is_stamped = steps.has_value();
      if (steps) return void(steps_ = std::move(*steps));
    }
    lower(graph.items, draft_, walk_.debug_mode);
    steps_ = finish(draft_);
  }

  std::vector<PlacedStep> finish(Draft& draft) const {
    if (!walk_.is_debugged()) {
      use_thin_products(draft);
      recompute_instead_of_loading(draft);
      narrow_stores(draft);
      join_outputs_in_place(draft);
    }
    std::vector<PlacedStep> steps = emit(draft);
    drop_unwritten_checks(draft, steps);
    // A product step could join work from the two sides of a commit.
    if (!walk_.is_debugged() && !reads_committed_values(draft, steps)) fuse_products(draft, steps);
    return steps;
  }

  /// Keeps a new order of the steps, unless that reads a value before it can be rolled back.
  template <class Change>
  void try_order(bool reads_commits, const Change& change) {
    if (!reads_commits) return change();
    std::vector<PlacedStep> before = steps_;
    change();
    if (!RollbackOrder::of(draft_, steps_, host_calls_)) steps_ = std::move(before);
  }

  /// The present size of each buffer that the plan allocates. These decide only the steps' order
  /// and cuts, which are right at any size, so one guard on the magnitude of their sum will do.
  std::vector<int64_t> allocated_bytes() {
    Symbols& symbols = draft_.symbols;
    std::vector<int64_t> bytes(draft_.buffers.size());
    for (const PlacedStep& placed : steps_) {
      for_each_access(placed.step, [&](const Access& access, Use) {
        const DraftBuffer& buffer = draft_.buffers[access.buffer];
        if (buffer.leaf || bytes[access.buffer] != 0) return;
        bytes[access.buffer] = symbols.peek(buffer.bytes);
        allocated_ = symbols.add(allocated_, buffer.bytes);
      });
    }
    int64_t bound = kMaxSegmentBytes;
    while (bound < kMaxElements && symbols.less(symbols.constant(bound), allocated_)) bound *= 4;
    return bytes;
  }

  /// Only a fused step has a number: any other may read its operands any number of times.
  std::optional<Sym> points_of(const Work& work) {
    const auto* fused = std::get_if<FusedStep>(std::get_if<Step>(&work));
    if (fused == nullptr) return {};
    return draft_.symbols.product(fused->extents);
  }

  void survey(const PlacedStep& placed, size_t segment) {
    const Device device = placed.stream.device;
    for_each_access(placed.step, [&](const Access& access, Use use) {
      Usage& usage = usages_[access.buffer];
      usage.is_status_word |= use == Use::status;
      usage.outlives_segment |= usage.is_status_word || draft_.buffers[access.buffer].leaf ||
                                std::holds_alternative<ActionStep>(placed.step) ||
                                usage.segment.value_or(segment) != segment;
      usage.segment = segment;
      if (use == Use::read) {
        (device.type == Device::cpu ? usage.wanted_on_cpu : usage.wanted_on_gpu) = true;
      } else {
        usage.writer = device;
        usage.writing_segment = segment;
        ++usage.writes;
        usage.is_written_by_action |= std::holds_alternative<ActionStep>(placed.step);
      }
    });
  }

  /// Only a slot needs this, and one that any step may read without bound needs no formula.
  void note_gpu_points(const PlacedStep& placed) {
    if (placed.stream.device.type != Device::gpu) return;
    std::optional<Sym> points;
    for_each_access(placed.step, [&](const Access& access, Use) {
      std::optional<Sym>& most = usages_[access.buffer].gpu_points;
      if (!usages_[access.buffer].outlives_segment || most == unbounded_) return;
      if (!points) points = points_of(placed.step).value_or(unbounded_);
      most = most && points != unbounded_ ? draft_.symbols.max(*points, *most) : points;
    });
  }

  uint32_t slot_of(BufferId id) {
    Usage& usage = usages_[id];
    if (!usage.slot) {
      const bool from_cpu = usage.writer && usage.writer->type == Device::cpu;
      usage.slot = static_cast<uint32_t>(plan_.slots.size());
      plan_.slots.push_back(
          {.leaf = draft_.buffers[id].leaf,
           .bytes = draft_.buffers[id].bytes,
           .writer = usage.writer,
           .is_status_word = usage.is_status_word,
           .crosses_bus = from_cpu ? usage.wanted_on_gpu : usage.wanted_on_cpu && usage.writes == 1,
           .gpu_points = usage.gpu_points.value_or(draft_.symbols.zero())});
      if (from_cpu && usage.is_result && usage.writes == 1 && !usage.wanted_on_gpu &&
          !usage.is_written_by_action && !draft_.buffers[id].leaf) {
        plan_.slots.back().predictor = std::make_unique<UploadPredictor>();
      }
    }
    return *usage.slot;
  }

  void add_stage(const std::vector<size_t>& step_numbers) {
    InterruptWatch::poll();
    Plan::Stage& stage = plan_.stages.emplace_back();
    stage.node = steps_[step_numbers[0]].node;
    Segment& segment = stage.segment;
    segment.worker = Worker::of(steps_[step_numbers[0]].stream).shared_from_this();
    const auto for_each = [&](const auto& visit) {
      for (const size_t step : step_numbers) for_each_access(steps_[step].step, visit);
    };

    const auto stage_number = static_cast<uint32_t>(plan_.stages.size() - 1);
    uint32_t count = 0;
    const auto is_new = [&](Usage& usage) {
      if (std::exchange(usage.stage, stage_number) == stage_number) return false;
      usage.number = count++;
      return true;
    };
    segment.serves_only_the_cpu = true;
    for_each([&](const Access& access, Use use) {
      Usage& usage = usages_[access.buffer];
      if (!usage.outlives_segment) return;
      if (use == Use::write && (usage.is_result || usage.wanted_on_gpu)) {
        segment.serves_only_the_cpu = false;
      }
      if (is_new(usage)) {
        segment.uses.push_back(use);
        stage.bindings.push_back({slot_of(access.buffer)});
      } else if (use != Use::read) {
        segment.uses[usage.number] = use;
      }
    });
    std::vector<Sym> temporary_bytes;
    for_each([&](Access& access, Use) {
      Usage& usage = usages_[access.buffer];
      if (is_new(usage)) temporary_bytes.push_back(draft_.buffers[access.buffer].bytes);
      access.buffer = usage.number;
    });

    segment.points = draft_.symbols.zero();
    segment.steps.reserve(step_numbers.size());
    for (const size_t step : step_numbers) add_work(std::move(steps_[step].step), segment);
    lay_out_arena(draft_.symbols, temporary_bytes, segment);
    if (segment.action && host_calls_.contains(segment.action->node))
      stage.undoes = host_calls_.at(segment.action->node);
  }

  void link_segments() {
    std::map<const Worker*, Segment*> last;
    for (Plan::Stage& stage : plan_.stages) {
      Segment& segment = stage.segment;
      if (segment.action) continue;
      if (Segment* before = std::exchange(last[segment.worker.get()], &segment))
        before->next = &segment;
    }
  }

  void add_work(Work work, Segment& segment) {
    if (const std::optional<Sym> points = segment.points ? points_of(work) : std::nullopt) {
      segment.points = draft_.symbols.add(*segment.points, *points);
    } else {
      segment.points.reset();
    }
    if (Step* step = std::get_if<Step>(&work)) {
      segment.steps.push_back(std::move(*step));
    } else {
      segment.action = std::get<ActionStep>(std::move(work));
    }
  }

  void add_rollbacks(const std::vector<std::vector<size_t>>& segments, const RollbackOrder& order) {
    for (const Commit& commit : draft_.commits) {
      const uint32_t number = plan_.commit_count++;
      for (Rollback rollback : commit.rollbacks) {
        const auto later =
            std::ranges::upper_bound(segments, order.of_buffer[rollback.target].value(), {},
                                     [](const std::vector<size_t>& steps) { return steps[0]; });
        std::vector<Plan::Rollbacks>& all = plan_.stages[later - segments.begin() - 1].rollbacks;
        const Stream& stream = draft_.steps[draft_.buffers[rollback.target].writer.value()].stream;
        Worker& worker = Worker::of(stream);
        auto group = std::ranges::find_if(all, [&](const Plan::Rollbacks& other) {
          return other.commit == number && other.worker.get() == &worker;
        });
        if (group == all.end()) group = all.insert(group, {number, worker.shared_from_this(), {}});
        rollback.target = slot_of(rollback.target);
        rollback.earlier = slot_of(rollback.earlier);
        plan_.slots[rollback.target].is_tentative = true;
        group->values.push_back(rollback);
      }
    }
  }

  void mark_last_bindings() {
    std::vector<bool> needed(plan_.slots.size());
    for (const Result& result : plan_.results) needed[result.buffer] = true;
    for (size_t stage = plan_.stages.size(); stage-- > 0;) {
      for (const Plan::Rollbacks& group : plan_.stages[stage].rollbacks) {
        for (const Rollback& value : group.values)
          needed[value.target] = needed[value.earlier] = true;
      }
      for (Plan::Binding& binding : plan_.stages[stage].bindings) {
        binding.is_last = !needed[binding.slot];
        needed[binding.slot] = true;
      }
    }
  }

  void add_donations(Plan::Stage& stage) const {
    std::vector<DonationRights> rights;
    for (const Plan::Binding binding : stage.bindings) {
      const Plan::Slot& slot = plan_.slots[binding.slot];
      rights.push_back({binding.is_last, !slot.leaf && !slot.is_tentative});
    }
    stage.donations = find_donations(stage.segment, rights);
  }

  const Walk& walk_;
  Draft draft_;
  std::vector<PlacedStep> steps_;
  /// The sum of the buffers that the steps came with, but for the leaves.
  Sym allocated_ = draft_.symbols.zero();
  const Sym unbounded_ = draft_.symbols.constant(std::numeric_limits<int64_t>::max());
  std::vector<Usage> usages_;
  HostCalls host_calls_;
  Plan plan_;
};

}  // namespace

std::shared_ptr<const Plan> make_plan(const Walk& walk, Loops loops) {
  return std::make_shared<const Plan>(Assembler(walk).assemble(loops));
}

}  // namespace mlx_like::plan
