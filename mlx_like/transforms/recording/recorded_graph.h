#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "mlx_like/graph/transform_scope.h"

namespace mlx_like {

/// The ops that a function built, from which the same graph can be built on other arguments. It
/// refers to no node but literals, and to no stream.
class RecordedGraph {
 public:
  /// What a replay needs beside the function's own inputs.
  struct Surroundings {
    /// The arrays from outside that the function used. They are the last arguments.
    Inputs captured;
    SmallVector<Stream, 2> streams;
  };

  /// What becomes of a node that the function has evaluated.
  enum class Evaluated : bool { recorded, captured };

  /// Records the way from the sources, which are the first arguments, to the outputs. The trace
  /// must have claimed the function's nodes. A replay builds the `collectives` in this order,
  /// whether or not the outputs need them.
  RecordedGraph(const TransformScope& trace, std::span<const NodeRef> sources,
                std::span<const NodeRef> outputs, Evaluated evaluated, Surroundings& surroundings,
                std::span<const NodeRef> collectives = {});

  /// The outputs, for arguments of the shapes and dtypes that the recording is for.
  Inputs replay(std::span<const NodeRef> arguments, std::span<const Stream> streams) const;

  /// The recording for arguments of other extents, if those imply every shape and no op holds one.
  std::optional<RecordedGraph> for_shapes_of(std::span<const NodeRef> arguments) const;

  size_t size() const { return entries_.size(); }

 private:
  enum Table : uint32_t { kArguments, kLiterals, kEntries };
  struct Slot {
    uint32_t table : 2;
    uint32_t index : 30;
  };

  struct Entry {
    const Primitive* primitive;
    Dtype dtype;
    uint32_t stream;
    Shape shape;
    SmallVector<Slot> inputs;
    Integers attributes;
    Integers parameters;
    std::shared_ptr<const BoundAction> action;
    std::shared_ptr<const CustomRules> rules;
  };

  class Recorder;

  std::vector<NodeRef> literals_;
  /// Inputs come before their users.
  std::vector<Entry> entries_;
  std::vector<Slot> outputs_;
};

}  // namespace mlx_like
