#include "mlx_like/graph/function.h"

#include <algorithm>
#include <map>

#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

constexpr uint32_t kNowhere = ~uint32_t{0};
/// Past this, the known structures are forgotten. No id is given out twice, so that costs only
/// new plans.
constexpr size_t kMaxKnownWords = size_t{1} << 21;

uint64_t id_of(std::vector<uint64_t> structure) {
  struct Known {
    std::map<std::vector<uint64_t>, uint64_t> ids;
    size_t words = 0;
    uint64_t last_id = 0;
  };
  static auto* const known = new Known;
  const auto lock = locked(Lock::live_nodes);
  if (const auto found = known->ids.find(structure); found != known->ids.end()) {
    return found->second;
  }
  if (known->words > kMaxKnownWords) {
    known->ids.clear();
    known->words = 0;
  }
  known->words += structure.size();
  return known->ids[std::move(structure)] = ++known->last_id;
}

}  // namespace

GraphFunction::GraphFunction(Body body) : body_(std::move(body)) {
  find_inputs();
  find_results();
  encode();
}

void GraphFunction::find_inputs() {
  std::vector<uint32_t> place_of(body_.argument_count, kNowhere);
  for (const Operation& operation : body_.operations) {
    for (const Slot input : operation.inputs) {
      if (input.table != kArguments || place_of[input.index] != kNowhere) continue;
      place_of[input.index] = static_cast<uint32_t>(used_arguments_.size());
      used_arguments_.push_back(input.index);
    }
    const Kind kind = operation.primitive->kind;
    if ((kind == Kind::slice_update || kind == Kind::scatter) &&
        operation.inputs[1].table == kArguments) {
      updated_inputs_.push_back(place_of[operation.inputs[1].index]);
    }
    has_contiguous_ |= kind == Kind::contiguous;
  }
}

void GraphFunction::find_results() {
  std::vector<uint32_t> place_of(body_.operations.size(), kNowhere);
  std::vector<bool> is_needed(body_.operations.size());
  for (const Slot output : body_.outputs) {
    if (output.table != kOperations) {
      result_of_output_.push_back(kNowhere);
      continue;
    }
    if (place_of[output.index] == kNowhere) {
      place_of[output.index] = static_cast<uint32_t>(results_.size());
      results_.push_back(output.index);
      is_needed[output.index] = true;
    }
    result_of_output_.push_back(place_of[output.index]);
  }
  for (size_t i = body_.operations.size(); i-- > 0;) {
    is_plain_ &= is_needed[i] && body_.operations[i].stream == 0;
    for (const Slot input : body_.operations[i].inputs) {
      if (input.table == kOperations) is_needed[input.index] = true;
    }
  }
}

void GraphFunction::encode() {
  std::vector<uint64_t> structure{results_.size()};
  structure.insert(structure.end(), results_.begin(), results_.end());
  for (const Operation& operation : body_.operations) {
    structure.push_back(reinterpret_cast<uintptr_t>(operation.primitive));
    structure.push_back(static_cast<uint64_t>(operation.dtype) | operation.shape.size() << 8 |
                        operation.attributes.size() << 16 | operation.inputs.size() << 32);
    structure.insert(structure.end(), operation.attributes.begin(), operation.attributes.end());
    if (operation.primitive->has_free_shape()) {
      parameters_.insert(parameters_.end(), operation.shape.begin(), operation.shape.end());
    }
    parameters_.insert(parameters_.end(), operation.parameters.begin(), operation.parameters.end());
    for (const Slot input : operation.inputs) {
      uint64_t which = input.index;
      if (input.table == kLiterals) {
        const Node& literal = *body_.literals[input.index];
        which = static_cast<uint64_t>(literal.dtype);
        parameters_.push_back(literal.parameters[0]);
      }
      structure.push_back(which << 2 | input.table);
    }
  }
  structure_id_ = id_of(std::move(structure));
}

}  // namespace mlx_like
