#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "mlx_like/graph/node.h"

namespace mlx_like {

/// A GraphFunction without its numbers. The recordings of one program at many lengths share one,
/// and so can share a plan.
class FunctionStructure {
 public:
  enum Table : uint32_t { kArguments, kLiterals, kOperations };
  struct Slot {
    uint32_t table : 2;
    uint32_t index : 30;

    bool operator==(const Slot&) const = default;
  };

  /// A part of a list.
  struct Range {
    uint32_t first;
    uint32_t count;

    template <class T>
    std::span<const T> of(const std::vector<T>& list) const {
      return {list.data() + first, count};
    }
    bool operator==(const Range&) const = default;
  };

  /// Its inputs and attributes lie in the code's lists, and the other two in a function's.
  struct Operation {
    const Primitive* primitive;
    Dtype dtype;
    uint32_t stream;
    Range inputs;
    Range attributes;
    Range shape;
    Range parameters;

    bool operator==(const Operation&) const = default;
  };

  struct Code {
    size_t argument_count = 0;
    std::vector<Dtype> literals;
    /// Inputs come before their users.
    std::vector<Operation> operations;
    std::vector<Slot> inputs;
    std::vector<int64_t> attributes;
    std::vector<Slot> outputs;

    bool operator==(const Code&) const = default;
  };

  /// The same one for equal codes, as long as the process remembers it.
  static std::shared_ptr<const FunctionStructure> of(Code code, std::span<const NodeRef> literals);

  const Code& code() const { return code_; }
  /// No other structure ever has it.
  uint64_t id() const { return id_; }
  /// Those of the first function that had this structure.
  std::span<const NodeRef> first_literals() const { return first_literals_; }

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
  FunctionStructure(Code code, uint64_t id, std::span<const NodeRef> literals);

  void find_inputs();
  void find_results();

  Code code_;
  uint64_t id_;
  std::vector<NodeRef> first_literals_;
  std::vector<uint32_t> used_arguments_;
  std::vector<uint32_t> updated_inputs_;
  std::vector<uint32_t> results_;
  std::vector<uint32_t> result_of_output_;
  bool is_plain_ = true;
  bool has_contiguous_ = false;
};

}  // namespace mlx_like
