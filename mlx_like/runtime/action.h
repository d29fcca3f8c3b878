// Memory as a kernel sees it, and steps whose code is not the backend's own.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "mlx_like/base/dtype.h"
#include "mlx_like/base/shape.h"

namespace mlx_like {

class Queue;

/// Elements in memory that the stream's device can reach.
struct Tensor {
  /// The element whose indices are all zero; null if there are no elements.
  std::byte* data = nullptr;
  Dtype dtype = float32;
  Shape shape;
  Strides strides;
  /// Keeps the memory from being reused, for whoever needs it after the call.
  std::shared_ptr<const void> owner;
};

/// Code from outside that runs as one step of a graph: a host call, a custom kernel or a
/// collective.
class Action {
 public:
  /// Whether other processes take part: all those of a group, or the one at the far end.
  enum class Role : uint8_t { local, collective, message };

  virtual ~Action() = default;

  /// Users' text, for reports and traces.
  virtual std::string name() const = 0;

  /// On a CPU stream it computes the outputs, and on a GPU stream it gives the queue the work that
  /// will. It must not write to the inputs. The outputs are row-major, uninitialised, and aligned
  /// to kBufferAlignment. An exception reaches whoever reads them.
  virtual void run(Queue& queue, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) const = 0;

  /// By default no other process takes part.
  virtual Role role() const { return Role::local; }
  /// Its turn has passed, and it has failed or has not run.
  virtual void skip() const {}
};

/// Such as "host call 'name'".
std::string describe(const Action& action, bool on_gpu);

/// An action with the shapes of one use. The outputs share one buffer.
///
/// Any thread may destroy it, one that must not block included. So an action that holds an
/// interpreter's objects hands them to another thread instead of taking the interpreter's lock.
struct BoundAction {
  std::shared_ptr<const Action> action;
  /// Dtypes and shapes only.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  /// In bytes.
  std::vector<int64_t> output_offsets;
};

}  // namespace mlx_like
