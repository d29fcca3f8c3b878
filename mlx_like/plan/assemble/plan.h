#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "mlx_like/plan/assemble/donations.h"
#include "mlx_like/plan/assemble/rematerialize.h"
#include "mlx_like/plan/assemble/status_flow.h"
#include "mlx_like/plan/assemble/upload_predictor.h"
#include "mlx_like/plan/key/walk.h"
#include "mlx_like/plan/lower/draft.h"
#include "mlx_like/runtime/tasks/device_rollback.h"
#include "mlx_like/runtime/tasks/segment.h"

namespace mlx_like::plan {

/// How to evaluate every graph of one structure whose parameters pass the formulas's guards. Only
/// its forecasts change, and it owns no memory of any device.
struct Plan {
  /// A value that outlives a segment. Each run finds, or makes, a Storage for it.
  struct Slot {
    std::optional<uint32_t> leaf;
    Param bytes = 0;
    /// The device that writes it; for a leaf, the one that overwrites it.
    std::optional<Device> writer;
    bool is_status_word = false;
    bool is_tentative = false;
    /// One kernel writes it and a device of the other type reads it, so it may be best pinned.
    bool crosses_bus = false;
    /// The most points that a GPU's step visits while it touches it.
    Param gpu_points = 0;
    /// For a result that one kernel of the CPU writes, and no GPU reads in this plan.
    std::unique_ptr<UploadPredictor> predictor = nullptr;
  };

  struct Binding {
    uint32_t slot;
    /// No later segment or result needs the slot.
    bool is_last = false;
  };

  /// The values of one commit that one task puts back if the update fails.
  struct Rollbacks {
    /// The commit's number in the plan.
    uint32_t commit;
    std::shared_ptr<Worker> worker;
    /// They name slots where the draft named buffers.
    std::vector<Rollback> values;
    /// Made by the first run that finds the stream shared, under the scheduling lock.
    mutable std::shared_ptr<DeviceRollback> on_device = nullptr;
  };

  struct Stage {
    Segment segment;
    /// For each of the segment's `uses`.
    std::vector<Binding> bindings;
    /// In the debug mode, the one node of the walk that it computes.
    std::optional<uint32_t> node;
    /// For a host call, the commits that its failure undoes.
    SmallVector<uint32_t> undoes;
    /// They are queued after the segment.
    std::vector<Rollbacks> rollbacks;
    std::vector<Donation> donations;
  };

  Formulas formulas;
  std::vector<Slot> slots;
  /// Each waits only for earlier ones.
  std::vector<Stage> stages;
  /// These two name slots where the draft named buffers.
  std::vector<Result> results;
  std::vector<PlannedCheck> checks;
  uint32_t commit_count = 0;
  StatusFlow check_flow;
  StatusFlow notice_flow;

  int in_place_updates = 0;
  Param copied_bytes = 0;
  Rematerialized rematerialized;
  std::vector<ChunkedProduct> chunked_products;
  /// Some of its steps are copies of others (loops/plan_loops.h).
  bool is_stamped = false;
};

/// How a graph's loops are planned. Both give the same steps, and a test holds them to that.
enum class Loops : uint8_t { stamped, item_by_item };

std::shared_ptr<const Plan> make_plan(const Walk& walk, Loops loops = Loops::stamped);

}  // namespace mlx_like::plan
