#pragma once

#include <memory>
#include <span>
#include <vector>

#include "mlx_like/graph/function.h"
#include "mlx_like/graph/transform_scope.h"

namespace mlx_like {

/// The ops that a function built, from which the same graph can be built on other arguments: a
/// GraphFunction, and the users' objects that go with its operations.
class RecordedGraph {
 public:
  /// What a replay needs beside the function's own inputs.
  struct Surroundings {
    /// The arrays from outside that the function used. They are the last arguments.
    Inputs captured;
    SmallVector<Stream, 2> streams;
  };

  /// The users' objects that go with an operation.
  struct Attachment {
    size_t operation;
    std::shared_ptr<const BoundAction> action;
    std::shared_ptr<const CustomRules> rules;
  };

  /// What becomes of a node that the function has evaluated.
  enum class Evaluated : bool { recorded, captured };

  /// Records the way from the sources, which are the first arguments, to the outputs. The trace
  /// must have claimed the function's nodes. A replay builds the `collectives` in this order,
  /// whether or not the outputs need them.
  RecordedGraph(const TransformScope& trace, std::span<const NodeRef> sources,
                std::span<const NodeRef> outputs, Evaluated evaluated, Surroundings& surroundings,
                std::span<const NodeRef> collectives = {});
  /// The same with no trace, for new nodes that nobody else has seen.
  RecordedGraph(std::span<const NodeRef> sources, std::span<const NodeRef> outputs,
                Surroundings& surroundings);

  /// The outputs, for arguments of the shapes and dtypes that the recording is for. Where it can,
  /// it makes one call (function_call.h), which costs by the arguments and not by the operations.
  Inputs replay(std::span<Node* const> arguments, std::span<const Stream> streams) const;
  Inputs replay(std::span<const NodeRef> arguments, std::span<const Stream> streams) const;

  const GraphFunction& function() const { return *function_; }
  /// The same recording with a function of other shapes or parameters.
  RecordedGraph with_function(std::shared_ptr<const GraphFunction> function) const;

  size_t size() const { return function_->size(); }
  std::span<const Attachment> attachments() const { return attachments_; }

 private:
  class Recorder;

  Inputs build(std::span<Node* const> arguments, std::span<const Stream> streams) const;

  std::shared_ptr<const GraphFunction> function_;
  /// In the order of their operations.
  std::vector<Attachment> attachments_;
  bool has_actions_ = false;
};

}  // namespace mlx_like
