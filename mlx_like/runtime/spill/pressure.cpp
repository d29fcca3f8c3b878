#include "mlx_like/runtime/spill/pressure.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <shared_mutex>
#include <string_view>

#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/spill/pager.h"
#include "mlx_like/runtime/streams/deferred_launches.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

std::atomic<bool>& allowed() {
  static std::atomic<bool> is_allowed = [] {
    const char* setting = std::getenv("MLX_LIKE_SPILL");
    return setting == nullptr || std::string_view(setting) != "0";
  }();
  return is_allowed;
}

/// An integrated GPU's memory is the host's, so a spill would make no room.
bool has_own_memory() {
  static const bool has = [] {
    Properties info = is_available(Device::gpu) ? device_info(Device::gpu) : Properties{};
    return info["integrated"] != Properties::mapped_type(int64_t{1});
  }();
  return has;
}

/// Unlike the runtime's other locks it is held across driver calls, and across waits for work that
/// is with a device. Nothing that such work may wait for takes it.
std::shared_mutex& addresses() {
  static auto* const mutex = new std::shared_mutex;
  return *mutex;
}

std::atomic<size_t> tightest_limit = Pool::kNoLimit;

/// It changes only under the exclusive lock.
std::atomic<bool> is_under_pressure = false;
/// Tasks that wait for the lock to bring the pressure about. New sharers could keep it from them.
std::atomic<int> askers = 0;

/// Work that was launched without a pager has left no record of the memory that it uses.
void await_submitted_work() {
  for (const std::shared_ptr<Worker>& worker : Worker::all()) {
    if (!worker->on_gpu() || worker->in_flight().death() != nullptr) continue;
    while (const FenceRef oldest = worker->in_flight().oldest_beyond(0)) oldest->wait();
  }
}

class Return : public Task {
 public:
  Return(Worker& worker, BufferRef buffer) : Task(worker), buffer_(std::move(buffer)) {
    buffer_->note_use(fence());
  }

  std::string describe() const override { return "the return of a spilled value"; }

  void run(const Run& run) override {
    Buffer* const buffer = buffer_.get();
    if (run.memory.pager() != nullptr && !buffer->failure())
      run.memory.pager()->provide({&buffer, 1});
    run.signal();
  }

 private:
  BufferRef buffer_;
};

class PagedAccess final : public MemoryAccess {
 public:
  explicit PagedAccess(Task& task) : task_(task) {}
  ~PagedAccess() override { PagedAccess::end(); }

  void begin(Queue& queue, bool capturing) override;
  void end() override;
  Pager* pager() const override { return pager_.get(); }
  Pager* ask_for_pager() override;
  std::shared_ptr<const void> take_markers() override;

 private:
  enum class Hold : uint8_t { none, shared, exclusive };

  void hold_exclusively();
  void make_pager();

  Task& task_;
  Queue* queue_ = nullptr;
  bool capturing_ = false;
  Hold hold_ = Hold::none;
  std::shared_ptr<std::vector<std::shared_ptr<Marker>>> markers_;
  std::unique_ptr<Pager> pager_;
};

}  // namespace

bool is_spilling_allowed() { return allowed() && has_own_memory(); }
bool exchange_spilling_allowed(bool is_allowed) { return allowed().exchange(is_allowed); }

size_t tightest_gpu_limit() { return tightest_limit; }

void note_memory_limits() {
  const auto lock = locked(Lock::scheduling);
  size_t tightest = Pool::kNoLimit;
  for (const Pool* pool : Pool::all()) {
    if (pool->place().kind == Place::Kind::device)
      tightest = std::min(tightest, pool->memory_limit());
  }
  tightest_limit = tightest;
}

std::unique_ptr<MemoryAccess> MemoryAccess::make(Task& task) {
  return std::make_unique<PagedAccess>(task);
}

void PagedAccess::begin(Queue& queue, bool capturing) {
  queue_ = &queue;
  capturing_ = capturing;
  if (askers == 0 && !is_under_pressure) {
    if (!addresses().try_lock_shared()) {
      DeferredLaunches::flush();
      addresses().lock_shared();
    }
    hold_ = Hold::shared;
    if (!is_under_pressure) return;
  }
  hold_exclusively();
  if (is_under_pressure && (capturing || spilled_bytes() == 0)) {
    // A task without a pager does not know which copies to follow.
    SpillCopier::wait_for_all();
    is_under_pressure = spilled_bytes() != 0;
  }
  if (is_under_pressure && !capturing) make_pager();
}

void PagedAccess::hold_exclusively() {
  if (hold_ == Hold::exclusive) return;
  end();
  // Whoever has the lock may be waiting for this stream's work.
  DeferredLaunches::flush();
  addresses().lock();
  hold_ = Hold::exclusive;
}

Pager* PagedAccess::ask_for_pager() {
  if (pager_ || hold_ == Hold::none || capturing_ || !is_spilling_allowed()) return pager();
  // Some of this task may have been launched, of which no other thread knows.
  queue_->mark()->wait();
  ++askers;
  hold_exclusively();
  --askers;
  if (!is_under_pressure) {
    await_submitted_work();
    is_under_pressure = true;
  }
  make_pager();
  return pager();
}

void PagedAccess::make_pager() {
  markers_ = std::make_shared<std::vector<std::shared_ptr<Marker>>>();
  pager_ = std::make_unique<Pager>(task_, *queue_, *markers_);
}

std::shared_ptr<const void> PagedAccess::take_markers() {
  pager_.reset();
  return std::move(markers_);
}

void PagedAccess::end() {
  pager_.reset();
  const Hold hold = std::exchange(hold_, Hold::none);
  if (hold == Hold::shared) addresses().unlock_shared();
  if (hold == Hold::exclusive) addresses().unlock();
}

void bring_back(const BufferRef& buffer) {
  if (!is_under_pressure || buffer->on_host() || buffer->is_borrowed()) return;
  static auto* const workers = new std::map<int, Worker*>;
  FenceRef fence;
  {
    const auto lock = locked(Lock::scheduling);
    Worker*& worker = (*workers)[buffer->place().device];
    if (worker == nullptr) worker = &Worker::create_internal({Device::gpu, buffer->place().device});
    fence = worker->push(std::make_unique<Return>(*worker, buffer));
  }
  fence->wait();
  if (fence->failure()) fence->failure()->raise();
}

}  // namespace mlx_like
