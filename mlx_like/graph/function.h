#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// A graph as an immutable value: operations on numbered arguments and streams. It refers to no
/// node but literals, and to no object of a user's, so any thread may drop it under any lock.
class GraphFunction {
 public:
  enum Table : uint32_t { kArguments, kLiterals, kOperations };
  struct Slot {
    uint32_t table : 2;
    uint32_t index : 30;
  };

  /// A node, with numbers for its stream and its inputs.
  struct Operation {
    const Primitive* primitive;
    Dtype dtype;
    uint32_t stream;
    Shape shape;
    SmallVector<Slot> inputs;
    Integers attributes;
    Integers parameters;
  };

  struct Body {
    size_t argument_count = 0;
    std::vector<NodeRef> literals;
    /// Inputs come before their users.
    std::vector<Operation> operations;
    std::vector<Slot> outputs;
  };

  explicit GraphFunction(Body body);

  const Body& body() const { return body_; }

  /// Functions that have the same one differ only in their parameters, so one plan can serve both.
  uint64_t structure_id() const { return structure_id_; }
  /// For each operation in turn: its shape if that is free, its own parameters, and the bits of
  /// each of the function's literals that it takes.
  std::span<const int64_t> parameters() const { return parameters_; }

  /// The arguments that an operation takes, which are the inputs of a call.
  std::span<const uint32_t> used_arguments() const { return used_arguments_; }
  /// The places among those of the targets of slice updates and scatters.
  std::span<const uint32_t> updated_inputs() const { return updated_inputs_; }
  /// The operations that are outputs, each once.
  std::span<const uint32_t> results() const { return results_; }
  /// The place among them of an output that is an operation.
  uint32_t result_of(size_t output) const { return result_of_output_[output]; }

  /// Whether every operation is on stream 0, and an output needs it.
  bool is_plain() const { return is_plain_; }
  bool has_contiguous() const { return has_contiguous_; }

 private:
  void find_inputs();
  void find_results();
  void encode();

  Body body_;
  uint64_t structure_id_ = 0;
  std::vector<int64_t> parameters_;
  std::vector<uint32_t> used_arguments_;
  std::vector<uint32_t> updated_inputs_;
  std::vector<uint32_t> results_;
  std::vector<uint32_t> result_of_output_;
  bool is_plain_ = true;
  bool has_contiguous_ = false;
};

}  // namespace mlx_like
