#include "mlx_like/interop/foreign_streams.h"

#include <algorithm>
#include <map>

#include "mlx_like/array/eval.h"
#include "mlx_like/base/error.h"
#include "mlx_like/graph/live_nodes.h"
#include "mlx_like/interop/foreign_workers.h"
#include "mlx_like/runtime/streams/submission.h"

namespace mlx_like::cuda {
namespace {

thread_local std::map<int, uintptr_t> current_handles;

Worker& gpu_worker(std::string_view op, const Stream& stream) {
  Worker& worker = Worker::of(stream);
  if (!worker.on_gpu()) fail(op, "It needs a GPU stream, but got ", stream, ".");
  return worker;
}

class HandleQuery : public Task {
 public:
  HandleQuery(Worker& worker, std::shared_ptr<uintptr_t> handle)
      : Task(worker), handle_(std::move(handle)) {}

  std::string describe() const override { return "an export of its handle"; }
  void run(const Run& run) override {
    *handle_ = reinterpret_cast<uintptr_t>(run.queue.native_handle());
    run.signal();
  }

 private:
  std::shared_ptr<uintptr_t> handle_;
};

}  // namespace

RawStreamScope::RawStreamScope(int device, uintptr_t handle)
    : use_(std::make_unique<ForeignUse>(device, handle)),
      stream_(use_->stream()),
      outer_handle_(std::exchange(current_handles[device], handle)),
      context_(std::in_place, stream_) {}

RawStreamScope::~RawStreamScope() {
  try {
    close();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the arrays keep their failures.
  }
}

void RawStreamScope::close() {
  const std::unique_ptr<ForeignUse> use = std::move(use_);
  if (!use) return;
  context_.reset();
  current_handles[stream_.device.index] = outer_handle_;
  std::vector<array> live;
  for (NodeRef& node : live_results_of(stream_)) live.emplace_back(std::move(node));
  if (!live.empty()) async_eval(live);
  use->flush();
}

uintptr_t get_raw_stream(int device) {
  const auto found = current_handles.find(device);
  return found == current_handles.end() ? 0 : found->second;
}

uintptr_t export_stream(const Stream& stream) {
  Worker& worker = gpu_worker("export_stream", stream);
  if (const std::optional<uintptr_t> handle = worker.known_handle()) {
    if (const FenceRef last = worker.last_fence()) last->wait_submitted();
    return *handle;
  }
  worker.set_exported();
  const auto handle = std::make_shared<uintptr_t>();
  submit(std::make_unique<HandleQuery>(worker, handle));
  worker.set_known_handle(*handle);
  return *handle;
}

void stream_wait_value(const uint32_t* flag, uint32_t value, StreamOrDevice s) {
  const Stream stream = to_stream(s);
  gpu_worker("stream_wait_value", stream);
  if (flag == nullptr || reinterpret_cast<uintptr_t>(flag) % sizeof(uint32_t) != 0) {
    fail("stream_wait_value", "The flag's address must be a multiple of 4 and not null.");
  }
  // The GPU compares by a signed difference, and would take a flag of 0 to be past such a value.
  if (value > INT32_MAX) fail("stream_wait_value", "The value ", value, " is not below 2^31.");
  enqueue(stream, [flag, value](Queue& queue) { queue.wait_for_flag(flag, value); });
}

}  // namespace mlx_like::cuda
