// The contract between the runtime and a backend. The runtime decides what runs when, and in which
// memory; a backend only runs steps and moves bytes. Failures are exceptions, DeviceError mostly.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "mlx_like/runtime/step.h"

namespace mlx_like {

class Action;
struct CustomKernel;

/// Rises with every change to this header, step.h, program.h, product.h, the routines or the
/// elementwise table.
inline constexpr int kBackendInterfaceVersion = 4;

/// One memory.
struct Place {
  /// Who can reach it.
  enum class Kind : uint8_t {
    host,    ///< only the CPU reaches it
    pinned,  ///< on the host, and every GPU reaches it at the same address
    device,  ///< only GPU number `device` reaches it
  };
  Kind kind = Kind::host;
  int device = 0;

  bool operator==(const Place&) const = default;
};

/// A point in a queue. Any thread may use it. Both calls throw if the device has died.
class Marker {
 public:
  virtual ~Marker() = default;
  /// Whether the queue has passed the point. It does not wait.
  virtual bool completed() const = 0;
  /// Sleeps until the queue has passed the point.
  virtual void wait() const = 0;
};

/// Steps, ready to run many times. One thread at a time uses it, always with the same queue. Any
/// thread may destroy it, also while its last run is on the device, and that must not block.
class Executable {
 public:
  virtual ~Executable() = default;
  /// Starts compiling what a run needs, and says whether the backend is compiling anything. Only
  /// the parameters are bound yet. It may come long before the first run, and must not wait.
  virtual bool start_compiling(const Arguments& /*arguments*/) { return false; }
  /// The scratch that a run needs. Only the parameters are bound yet.
  virtual size_t scratch_bytes(const Arguments& arguments) = 0;
};

/// A counter that only rises. The host raises it, and a GPU can wait for it.
class SharedCounter {
 public:
  virtual ~SharedCounter() = default;
  /// Any thread may call it. It never calls the driver.
  virtual void raise(uint64_t value) = 0;
};

/// What surrounds a run. The first kernel may do the wait itself, and the last one the signal.
struct Sync {
  /// Unless it is zero, the value to `signal` afterwards.
  uint64_t signal = 0;
  /// If set, the run *parks*: the device waits, in one block, until this counter has the value. The
  /// runtime does so only when the raise is certain, and keeps the counter until the run is done.
  const SharedCounter* wait = nullptr;
  uint64_t wait_value = 0;
  /// A parked run may *linger*: the queue may keep it from the device until any other call, such as
  /// `flush`, so as to hand over several at once.
  bool may_linger = false;
};

/// The runtime flushes a queue once so many runs have lingered.
inline constexpr size_t kLingeringRuns = 16;

/// The moment at which a device passed a point in a queue. Any thread may use it.
class Timestamp {
 public:
  virtual ~Timestamp() = default;
  /// On the host's clock, or nothing if the device has not passed the point. It does not wait.
  virtual std::optional<std::chrono::steady_clock::time_point> time() const = 0;
};

/// Some of a GPU's multiprocessors, which no other live partition has. Any thread may destroy it.
class Partition {
 public:
  virtual ~Partition() = default;
  /// As many as were granted.
  virtual int multiprocessor_count() const = 0;
};

/// How a queue is made.
struct QueueOptions {
  /// As CUDA counts: a lower number goes first. It is clamped to what the device has.
  int priority = 0;
  /// The queue's kernels run on these multiprocessors alone.
  std::shared_ptr<Partition> partition;
  /// Another framework's stream, to use instead of a new one. It is valid only from `enter` to
  /// `leave`, and a later `enter` may find a new stream behind the same handle, whose work must
  /// still follow the queue's earlier work.
  std::optional<uintptr_t> foreign_handle;
};

/// Work that a device does in order. The CPU does it within the call; a GPU, some time after.
///
/// One thread at a time calls these, but for `reached`, and they may block it. That is a thread of
/// the runtime's own, except between `enter` and `leave`. The calls that have a body here are for
/// GPUs, and throw unless a backend offers them.
class Queue {
 public:
  /// After `close` it calls no driver.
  virtual ~Queue() = default;

  /// Runs the steps, compiling what is missing. `arguments` need not outlive the call.
  virtual void run(Executable& executable, const Arguments& arguments, const Sync& sync) = 0;

  /// Hands the device the runs that linger.
  virtual void flush() {}

  /// Copies between this device's memory and pinned or locked memory, in either direction.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;

  /// Copies into this device's memory from that of another, if the backend offers that.
  virtual void copy_from_peer(void* to, const void* from, int peer, size_t bytes);

  /// Raises the queue's counter once the earlier work is done and visible to the host.
  virtual void signal(uint64_t value) = 0;

  /// The counter. It is a plain load: any thread may spin on it, also after `close`.
  virtual uint64_t reached() const = 0;

  /// The point after the work so far.
  virtual std::shared_ptr<Marker> mark() = 0;

  /// Makes later work wait, on the device, for a marker of any queue of this backend.
  virtual void wait(const Marker& marker) = 0;

  /// Gives back what the queue has of the driver, its partition too. Its work is done, or its
  /// device is dead, and its executables and markers have been dropped.
  virtual void close() {}

  /// For CUDA, the cudaStream_t.
  virtual void* native_handle() { return nullptr; }

  /// The moment at which the work so far ends; null if that is now.
  virtual std::shared_ptr<Timestamp> timestamp() { return nullptr; }

  /// These surround each use of a queue that another framework also submits to, perhaps on a user's
  /// thread, which `leave` puts back as it was. `enter` returns whether the other framework is
  /// capturing the stream into a graph; if so, nothing is signalled, marked or waited for.
  virtual bool enter() { return false; }
  virtual void leave() {}

  /// During a capture: keeps an object until the graph is gone. Its destructor calls no driver.
  virtual void keep_for_capture(const std::shared_ptr<const void>& object);

  /// Parks the queue, with no kernel, until a word is at least `value`: one in pinned memory, or a
  /// flag on the device.
  virtual void wait_for_word(const uint64_t* word, uint64_t value);
  virtual void wait_for_flag(const uint32_t* flag, uint32_t value);
};

/// Facts about a device, by name.
using Properties = std::map<std::string, std::variant<std::string, int64_t>>;

/// What a backend does well, by which the planner shapes its products. With none of these, a
/// ProductStep has one `Weights` and neither a prologue nor an epilogue, and a matmul is strided.
struct ProductCapabilities {
  /// It takes several weights, a prologue and an epilogue, for half-precision weights that are
  /// shared or gathered and lie along k.
  bool fuses = false;
  /// It takes the `bias_program` (product.h) as the epilogue of one strided product, and adds the
  /// vector before it rounds the sums.
  bool adds_biases = false;
  /// It stores the sums of halves as float32 for less than a pass that widens them.
  bool widens = false;
  /// A FusedStep that reduces reads a matrix as fast as a matrix-vector product does.
  bool reduces_vectors = false;
  /// For few rows of halves, shared weights are faster than strided ones.
  bool has_few_row_kernels = false;
  /// Large products of halves are slow unless every line is whole, aligned vectors.
  bool needs_whole_vectors = false;
  /// It runs Routine::thin_product.
  bool has_thin_products = false;
};

/// Any thread may call a backend. It lives until the process ends and is never destroyed.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Such as "cpu" or "cuda".
  virtual std::string name() const = 0;

  /// At least one. Neither this nor the next two start a device.
  virtual int device_count() const = 0;
  /// At least "device_name" and "total_memory".
  virtual Properties device_info(int device) const = 0;
  /// For each library that the backend uses: its version and path, or why it cannot be had.
  virtual std::map<std::string, std::string> libraries() const = 0;

  /// Memory straight from the system or driver, aligned to kBufferAlignment; null if there is not
  /// enough. The runtime pools it. The CPU backend serves the host, and the plugin the rest.
  virtual void* allocate(Place place, size_t bytes) = 0;
  /// Takes back an allocation, with the place and size that it was made with.
  virtual void free(Place place, void* memory, size_t bytes) = 0;
  /// Tells that these pooled bytes have no user left, so that a test backend can poison them.
  virtual void released(Place /*place*/, void* /*memory*/, size_t /*bytes*/) {}

  /// Locks host memory where it lies, so that every queue can `copy` it, and says whether it did.
  virtual bool lock_pages(void* /*memory*/, size_t /*bytes*/) { return false; }
  /// Like `free`, it may wait for all of the devices' work.
  virtual void unlock_pages(void* /*memory*/, size_t /*bytes*/) {}

  /// The GPU whose own memory has this address, whoever allocated it. It starts no device.
  virtual std::optional<int> device_holding(const void* /*address*/) const { return std::nullopt; }

  /// Whether queues offer `copy_from_peer`. If not, values pass through the host.
  virtual bool copies_between_devices() const { return false; }

  /// The same for all of its devices, and on every call. It starts no device.
  virtual ProductCapabilities product_capabilities() const { return {}; }

  /// A queue for one stream, with its counter at zero.
  virtual std::unique_ptr<Queue> make_queue(int device, const QueueOptions& options) = 0;

  /// Called where the queue's own calls are. The steps outlive the executable, but not its work.
  virtual std::unique_ptr<Executable> prepare(Queue& queue, std::span<const Step> steps) = 0;

  /// A counter at zero on which this GPU can park, or null if it cannot. Any thread may destroy it,
  /// and that calls no driver.
  virtual std::shared_ptr<SharedCounter> make_counter(int /*device*/) { return nullptr; }

  // These two throw unless a backend offers them.

  /// A partition with at least each count of multiprocessors, and last one with those that are
  /// left, if any are.
  virtual std::vector<std::shared_ptr<Partition>> split(int device, std::span<const int> counts);

  /// An action that launches the kernel. Making it compiles nothing and does not block.
  virtual std::shared_ptr<const Action> custom_kernel(const CustomKernel& kernel);
};

/// Always present: backend/cpu is linked into the core library.
Backend& cpu_backend();

}  // namespace mlx_like

// The two functions that a plugin exports.
extern "C" {
/// Returns the kBackendInterfaceVersion that the plugin was built with.
[[gnu::visibility("default")]] int mlx_like_interface_version();
/// Returns the backend, or throws an error that says why there is no usable device.
[[gnu::visibility("default")]] mlx_like::Backend* mlx_like_open_backend();
}
