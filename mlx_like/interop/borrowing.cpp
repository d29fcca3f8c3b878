#include "mlx_like/interop/borrowing.h"

#include "mlx_like/array/eval.h"
#include "mlx_like/array/reading.h"
#include "mlx_like/array/wrapping.h"
#include "mlx_like/base/error.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/interop/foreign_workers.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/submission.h"

namespace mlx_like {
namespace {

/// Backends take a buffer's start to be aligned, so it begins at the boundary before the elements.
Block block_around(const Tensor& memory) {
  const auto itemsize = static_cast<int64_t>(size_of(memory.dtype));
  const auto [first, last] = span_of(memory.shape, memory.strides);
  std::byte* start = memory.data + first * itemsize;
  start -= reinterpret_cast<uintptr_t>(start) % kBufferAlignment;
  return {start, static_cast<size_t>(memory.data + (last + 1) * itemsize - start)};
}

const Contents& contents_of(const array& x) { return *x.node()->contents.load(); }

/// So that many tiny loans also bring a point about.
constexpr size_t kLeastCountedBytes = 16 << 10;

/// Makes a peer's stream wait for a buffer, which a graph that it is capturing then keeps.
class Handover : public Task {
 public:
  Handover(Worker& consumer, BufferRef buffer) : Task(consumer), buffer_(std::move(buffer)) {
    wait_for(buffer_->ready());
  }

  std::string describe() const override { return "an export"; }
  void run(const Run& run) override {
    if (run.capturing) run.queue.keep_for_capture(buffer_);
    run.signal();
  }

 private:
  BufferRef buffer_;
};

/// Returns the owner for the loan. A peer may drop its tensor while its kernels on it are queued,
/// and its stream may be gone by then. So the memory serves that stream alone until we next use the
/// handle, and can mark a point after those kernels.
std::shared_ptr<const void> order_before_consumer(const BufferRef& buffer, int device,
                                                  uintptr_t handle) {
  const ForeignUse use(device, handle);
  Worker& consumer = Worker::of(use.stream());
  if (!buffer->ready() || &buffer->ready()->worker() != &consumer) {
    submit(std::make_unique<Handover>(consumer, buffer));
  }
  // Borrowed memory goes back to its owner, whose own rules apply, and must not wait for a point.
  if (buffer->is_borrowed()) return buffer;
  return {buffer.get(), [buffer, stream = use.stream()](const void*) {
            const auto lock = locked(Lock::scheduling);
            Worker& worker = Worker::of(stream);
            if (!worker.next_point) worker.next_point = std::make_unique<PointTask>(worker);
            buffer->note_use(worker.next_point->fence());
            worker.bytes_behind_point += std::max(buffer->bytes(), kLeastCountedBytes);
          }};
}

void raise_known_failure(const Buffer& buffer, const Contents& contents) {
  if (buffer.failure()) buffer.failure()->raise();
  const IndexStatusRef& index_status = contents.index_status;
  if (index_status && !index_status->pending() && index_status->failure())
    index_status->failure()->raise();
}

}  // namespace

array borrow(const Tensor& memory, Device device, const Stream& ready_on) {
  check_shape("borrow", memory.shape);
  backend_of(device);
  if (memory.strides.size() != memory.shape.size()) {
    fail("borrow", "Shape ", memory.shape, " and strides ", memory.strides, " differ in length.");
  }
  if (element_count(memory.shape) == 0) {
    array empty = array::from_writer(memory.shape, memory.dtype, [](void*) {});
    empty.node()->stream.device = device;
    return empty;
  }
  if (memory.data == nullptr ||
      reinterpret_cast<uintptr_t>(memory.data) % size_of(memory.dtype) != 0) {
    fail("borrow", "The address of ", memory.dtype, " elements must be a multiple of ",
         size_of(memory.dtype), " and not null. Copy them first.");
  }
  auto buffer = std::make_shared<Buffer>(place_of(device), block_around(memory), memory.owner);
  if (ready_on.state() != nullptr) {
    // On a foreign stream the point is submitted with the next task, or when it is first needed.
    Worker& worker = Worker::of(ready_on);
    auto point = std::make_unique<PointTask>(worker);
    buffer->written_by(*point);
    if (worker.only_thread) {
      submit(std::move(point));
    } else {
      const auto lock = locked(Lock::scheduling);
      check_usable(worker);
      worker.push(std::move(point));
    }
  }
  return wrap(std::move(buffer), memory);
}

bool is_shared(const array& x) {
  const Contents* contents = x.node()->contents.load();
  return contents != nullptr && contents->storage->home()->is_shared();
}

Device home_device(const array& x) {
  if (x.node()->is_literal()) return Device::cpu;
  if (x.node()->contents.load() == nullptr) async_eval(x);
  if (x.size() == 0) {
    const auto lock = locked(Lock::scheduling);
    return x.node()->stream.device;
  }
  const Buffer& home = *contents_of(x).storage->home();
  if (!home.on_host()) return {Device::gpu, home.place().device};
  const FenceRef& ready = home.ready();
  return ready && ready->worker().in_order() ? ready->worker().device : Device::cpu;
}

Loan lend(const array& x, Device device, std::optional<uintptr_t> consumer_stream) {
  backend_of(device);
  if (x.node()->is_literal()) {
    const array stored(make_node(primitives::alias, {}, x.dtype(), to_stream(device), {x.node()}));
    return lend(stored, device, consumer_stream);
  }
  if (x.node()->contents.load() == nullptr) async_eval(x);
  if (x.size() == 0) {
    return {{nullptr, x.dtype(), x.shape(), row_major_strides(x.shape()), nullptr}, device};
  }

  const Contents& contents = contents_of(x);
  Storage& storage = *contents.storage;
  if (const FenceRef& ready = storage.home()->ready()) ready->wait_submitted();
  BufferRef buffer;
  {
    const auto lock = locked(Lock::scheduling);
    const bool is_home = storage.find(device) == &storage.home();
    buffer = is_home ? storage.home() : storage.fresh_copy(device);
    buffer->set_shared();
  }

  std::shared_ptr<const void> owner = buffer;
  if (device.type == Device::cpu) {
    await(*x.node());
    if (buffer->ready()) buffer->ready()->check_not_being_captured();
    buffer->wait();
  } else {
    if (buffer->ready()) buffer->ready()->wait_submitted();
    raise_known_failure(*buffer, contents);
    bring_back(buffer);
    if (consumer_stream) owner = order_before_consumer(buffer, device.index, *consumer_stream);
  }
  Strides strides = row_major_strides(x.shape());
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (x.shape()[axis] > 1) strides[axis] = contents.strides[axis];
  }
  std::byte* data = buffer->memory() + contents.offset * static_cast<int64_t>(x.itemsize());
  return {{data, x.dtype(), x.shape(), std::move(strides), std::move(owner)}, device};
}

}  // namespace mlx_like
