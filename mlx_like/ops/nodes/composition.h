// An op that is composed of others is checked and built once for each set of shapes. After that it
// is one call of a function (graph/function_call.h), which the planner opens.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <tuple>

#include "mlx_like/array/array.h"
#include "mlx_like/graph/recorded_graph.h"

namespace mlx_like::nodes {

/// One use of a composed op: its arrays, and all that decides what it builds from them.
class Composition {
 public:
  Composition(uintptr_t op, const Stream& stream);

  void add(const array& operand);
  template <class T>
  void add(const std::optional<T>& operand) {
    key_.push_back(operand.has_value());
    if (operand) add(*operand);
  }
  template <class T>
  void add(const T& constant) {
    if constexpr (std::is_floating_point_v<T>) {
      key_.push_back(std::bit_cast<uint64_t>(double{constant}));
    } else {
      static_assert(std::has_unique_object_representations_v<T> && sizeof(T) <= sizeof(uint64_t));
      key_.push_back(0);
      std::memcpy(&key_.back(), &constant, sizeof(T));
    }
  }

  /// False if something must see the op's own nodes, as a transform must.
  bool may_replay() const;
  /// Nothing if the calling thread has no recording of it.
  std::optional<array> replay() const;

  /// While one lives, the op is built on stand-ins for its arrays.
  class Recording {
   public:
    explicit Recording(const Composition& composition);
    ~Recording();
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;

    array stand_in(const array& operand);
    std::optional<array> stand_in(const std::optional<array>& operand);
    template <class T>
    T stand_in(const T& constant) {
      return constant;
    }

    /// Keeps the recording, and replays it on the real arrays.
    array finish(const array& result) const;

   private:
    const Composition& composition_;
    Inputs sources_;
  };

  using Key = SmallVector<uint64_t, 40>;

 private:
  const Stream& stream_;
  Key key_;
  SmallVector<NodeRef, 8> arguments_;
};

/// `kBuild(operands..., stream)`. What that builds may depend only on the stream's device, on its
/// arrays' dtypes and shapes, and on the other operands. It must use no other stream, and no
/// action.
template <auto kBuild, class... Operands>
array composed(const Stream& stream, const Operands&... operands) {
  Composition composition(reinterpret_cast<uintptr_t>(kBuild), stream);
  (composition.add(operands), ...);
  if (!composition.may_replay()) return kBuild(operands..., stream);
  if (std::optional<array> result = composition.replay()) return std::move(*result);
  Composition::Recording recording(composition);
  // Braces make the stand-ins in the operands' order.
  const std::tuple<Operands..., Stream> stand_ins{recording.stand_in(operands)..., stream};
  return recording.finish(std::apply(kBuild, stand_ins));
}

}  // namespace mlx_like::nodes
