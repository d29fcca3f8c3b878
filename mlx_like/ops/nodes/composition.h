// An op that is composed of others is checked and built once for each set of shapes. After that it
// is one call of a function (graph/function_call.h), which the planner opens.
#pragma once

#include <bit>
#include <cstring>
#include <optional>
#include <tuple>
#include <vector>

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
  /// The results, or none if the calling thread has no recording of it.
  Inputs replay() const;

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
    Inputs finish(const array& result) const { return finish(std::vector{result}); }
    Inputs finish(const std::vector<array>& results) const;

   private:
    const Composition& composition_;
    Inputs sources_;
  };

  using Key = SmallVector<uint64_t, 40>;

 private:
  const Stream& stream_;
  Key key_;
  /// The operands keep them alive.
  SmallVector<Node*, 8> arguments_;
};

/// `kBuild(operands..., stream)`, which gives an array or a vector of them. What that builds may
/// depend only on the stream's device, on its arrays' dtypes and shapes, and on the other operands.
/// It must use no other stream, and no action.
template <auto kBuild, class... Operands>
auto composed(const Stream& stream, const Operands&... operands) {
  using Result = decltype(kBuild(operands..., stream));
  Composition composition(reinterpret_cast<uintptr_t>(kBuild), stream);
  (composition.add(operands), ...);
  if (!composition.may_replay()) return kBuild(operands..., stream);
  Inputs results = composition.replay();
  if (results.empty()) {
    Composition::Recording recording(composition);
    // Braces make the stand-ins in the operands' order.
    const std::tuple<Operands..., Stream> stand_ins{recording.stand_in(operands)..., stream};
    results = recording.finish(std::apply(kBuild, stand_ins));
  }
  if constexpr (std::is_same_v<Result, array>) {
    return array(std::move(results[0]));
  } else {
    return Result(results.begin(), results.end());
  }
}

}  // namespace mlx_like::nodes
