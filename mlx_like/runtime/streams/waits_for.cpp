#include "mlx_like/runtime/streams/waits_for.h"

#include <unordered_map>
#include <vector>

#include "mlx_like/base/error.h"

namespace mlx_like {
namespace {

thread_local Worker* running_for = nullptr;

/// A task on a stream. A transfer that has not entered its own stands for its source's writer.
struct Position {
  std::shared_ptr<const Worker> worker;
  uint64_t ticket;
};

void add_position(const Fence& fence, std::vector<Position>& positions) {
  if (fence.submitted()) return;
  const Fence* pushed = &fence;
  for (FenceRef origin; pushed->ticket() == 0; pushed = origin.get()) {
    origin = pushed->origin();
    if (!origin) return;
  }
  positions.push_back({pushed->worker().shared_from_this(), pushed->ticket()});
}

std::string state_of(Worker& worker) {
  std::string doing;
  size_t queued = 0;
  worker.visit_tasks(0, [&](const Task& task) {
    if (queued++ > 0) return true;
    doing = task.awaits_user() ? "is held by " : "is running ";
    for (const FenceRef& input : task.waits()) {
      if (worker.on_gpu() ? input->submitted() : input->done()) continue;
      std::vector<Position> producer;
      add_position(*input, producer);
      doing = concat("is waiting for ",
                     producer.empty() ? input->worker().name() : producer[0].worker->name(),
                     ", to run ");
      break;
    }
    doing += task.describe();
    return true;
  });
  if (worker.in_flight().death() != nullptr) return "cannot run, since its device is lost";
  const size_t on_device = worker.in_flight().size();
  if (queued == 0) {
    return on_device == 0 ? "" : concat("is waiting for the GPU to finish ", on_device, " tasks");
  }
  if (queued > 1) doing += concat(", with ", queued - 1, " more queued");
  if (on_device > 0) doing += concat(", and has ", on_device, " on the GPU");
  return doing;
}

}  // namespace

UserCode::UserCode(Worker& worker) { running_for = &worker; }

UserCode::~UserCode() { running_for = nullptr; }

NestedWait::NestedWait(const Fence& fence) {
  Worker* const own = running_for;
  if (own == nullptr) return;
  const auto lock = locked(Lock::waits);
  std::vector<Position> target;
  add_position(fence, target);
  const auto is_own = [own](const Task& task) { return &task.worker() == own; };
  if (!target.empty() && any_ahead(*target[0].worker, target[0].ticket, is_own)) {
    fail<std::runtime_error>(
        "eval", "This wait would deadlock: it is inside a host call or callback on ", own->name(),
        ", and needs work that cannot run until that returns. Pass the array in as an input, or "
        "compute it on another stream.");
  }
  own->nested_wait_ = &fence;
}

NestedWait::~NestedWait() {
  if (running_for == nullptr) return;
  const auto lock = locked(Lock::waits);
  running_for->nested_wait_ = nullptr;
}

bool NestedWait::any_ahead(const Worker& worker, uint64_t ticket,
                           const std::function<bool(const Task&)>& test) {
  std::unordered_map<const Worker*, uint64_t> searched;
  std::vector<Position> open{{worker.shared_from_this(), ticket}};
  bool found = false;
  while (!found && !open.empty()) {
    const Position position = std::move(open.back());
    open.pop_back();
    uint64_t& through = searched[position.worker.get()];
    const uint64_t first = through + 1;
    if (position.ticket < first) continue;
    through = position.ticket;
    position.worker->visit_tasks(first, [&](const Task& task) {
      if (task.fence()->ticket() > position.ticket) return false;
      found = test(task);
      for (const FenceRef& input : task.waits()) add_position(*input, open);
      if (const Fence* nested = position.worker->nested_wait_) add_position(*nested, open);
      return !found;
    });
  }
  return found;
}

bool is_held_by_event(const Worker& worker, uint64_t ticket) {
  const auto lock = locked(Lock::waits);
  return NestedWait::any_ahead(worker, ticket, [](const Task& task) { return task.awaits_user(); });
}

std::string stream_report() {
  std::string report;
  for (const std::shared_ptr<Worker>& worker : Worker::all()) {
    const std::string state = state_of(*worker);
    if (state.empty() && (!worker->in_order() || worker->handles == 0)) continue;
    report += concat(worker->name(), ' ', state.empty() ? "is idle" : state, ".\n");
  }
  return report.empty() ? "There are no streams.\n" : report;
}

}  // namespace mlx_like
