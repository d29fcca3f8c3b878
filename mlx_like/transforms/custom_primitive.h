// Primitives that a program adds at run time: its own kernels, with their own rules.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/runtime/action.h"

namespace mlx_like {

/// An op with any number of inputs and outputs, which `apply_primitive` adds to a graph. It runs as
/// a step of its own, so nothing fuses into it. Several threads may call one object at once, and
/// any thread may destroy it.
class CustomPrimitive {
 public:
  /// What an output will be.
  struct Output {
    Shape shape;
    Dtype dtype = float32;
  };

  virtual ~CustomPrimitive() = default;

  /// For errors, reports and traces.
  virtual std::string name() const = 0;

  /// At least one. It is called when the op is built, so it is the place to refuse bad inputs.
  virtual std::vector<Output> outputs(const std::vector<array>& inputs) const = 0;

  /// Whether `run` has a kernel for the device. By default only the CPU has one.
  virtual bool runs_on(Device device) const { return device.type == Device::cpu; }

  /// On the CPU it computes the outputs. On a GPU it gives the queue the work that will: for CUDA,
  /// `queue.native_handle()` is the cudaStream_t. All tensors are row-major, and the outputs are
  /// uninitialised. It must not write to the inputs. An exception reaches whoever reads the
  /// outputs.
  virtual void run(Device device, Queue& queue, std::span<const Tensor> inputs,
                   std::span<const Tensor> outputs) const = 0;

  // The rules build ordinary ops, other primitives among them, for which `s` is this op's stream.
  // Each throws unless it is overridden.

  /// From a cotangent for each output to one for each input.
  virtual std::vector<array> vjp(const std::vector<array>& inputs,
                                 const std::vector<array>& cotangents,
                                 const std::vector<array>& outputs, const Stream& s) const;

  /// From the tangents of the inputs at `positions` to one for each output.
  virtual std::vector<array> jvp(const std::vector<array>& inputs,
                                 const std::vector<array>& tangents,
                                 const std::vector<int>& positions, const Stream& s) const;

  /// From inputs with their mapped axes to outputs with theirs. An axis of -1 means none.
  virtual std::pair<std::vector<array>, std::vector<int>> vmap(const std::vector<array>& inputs,
                                                               const std::vector<int>& axes,
                                                               const Stream& s) const;
};

/// The primitive's lazy outputs. It runs once, when the first of them is needed. With no `s` that
/// is on the default device if the primitive runs there, and else on the CPU.
std::vector<array> apply_primitive(const std::shared_ptr<const CustomPrimitive>& primitive,
                                   const std::vector<array>& inputs, StreamOrDevice s = {});

}  // namespace mlx_like
