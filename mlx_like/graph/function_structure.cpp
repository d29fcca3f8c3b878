#include "mlx_like/graph/function_structure.h"

#include <unordered_map>

#include "mlx_like/base/hash.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

using Kind = Primitive::Kind;

constexpr uint32_t kNowhere = ~uint32_t{0};
/// Past this, the known structures are forgotten. No id is given out twice, so that costs only
/// new plans.
constexpr size_t kMaxKnownOperations = size_t{1} << 19;

uint64_t hash_of(const FunctionStructure::Code& code) {
  Hasher hasher;
  for (const FunctionStructure::Operation& operation : code.operations) {
    hasher.add(reinterpret_cast<uintptr_t>(operation.primitive) +
               (uint64_t{operation.shape.count} << 8 | static_cast<uint64_t>(operation.dtype)));
  }
  for (const FunctionStructure::Slot input : code.inputs) hasher.add(input.index);
  for (const int64_t attribute : code.attributes) hasher.add(attribute);
  return hasher.value();
}

}  // namespace

std::shared_ptr<const FunctionStructure> FunctionStructure::of(Code code,
                                                               std::span<const NodeRef> literals) {
  struct Known {
    std::unordered_multimap<uint64_t, std::shared_ptr<const FunctionStructure>> by_hash;
    size_t operations = 0;
    uint64_t last_id = 0;
  };
  static auto* const known = new Known;
  const uint64_t hash = hash_of(code);
  const auto lock = locked(Lock::live_nodes);
  for (auto [same, end] = known->by_hash.equal_range(hash); same != end; ++same) {
    if (same->second->code_ == code) return same->second;
  }
  if (known->operations > kMaxKnownOperations) {
    known->by_hash.clear();
    known->operations = 0;
  }
  // A literal's node takes as much memory as a few operations, and so do the empty lists.
  known->operations += code.operations.size() + 4 * (literals.size() + 1);
  return known->by_hash
      .emplace(hash, new FunctionStructure(std::move(code), ++known->last_id, literals))
      ->second;
}

FunctionStructure::FunctionStructure(Code code, uint64_t id, std::span<const NodeRef> literals)
    : code_(std::move(code)), id_(id), first_literals_(literals.begin(), literals.end()) {
  code_.operations.shrink_to_fit();
  find_inputs();
  find_results();
}

void FunctionStructure::find_inputs() {
  std::vector<uint32_t> place_of(code_.argument_count, kNowhere);
  for (const Operation& operation : code_.operations) {
    const std::span<const Slot> inputs = operation.inputs.of(code_.inputs);
    for (const Slot input : inputs) {
      if (input.table != kArguments || place_of[input.index] != kNowhere) continue;
      place_of[input.index] = static_cast<uint32_t>(used_arguments_.size());
      used_arguments_.push_back(input.index);
    }
    const Kind kind = operation.primitive->kind;
    if ((kind == Kind::slice_update || kind == Kind::scatter) && inputs[1].table == kArguments) {
      updated_inputs_.push_back(place_of[inputs[1].index]);
    }
    has_contiguous_ |= kind == Kind::contiguous;
  }
}

void FunctionStructure::find_results() {
  std::vector<uint32_t> place_of(code_.operations.size(), kNowhere);
  std::vector<bool> is_needed(code_.operations.size());
  for (const Slot output : code_.outputs) {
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
  for (size_t i = code_.operations.size(); i-- > 0;) {
    is_plain_ &= is_needed[i] && code_.operations[i].stream == 0;
    for (const Slot input : code_.operations[i].inputs.of(code_.inputs)) {
      if (input.table == kOperations) is_needed[input.index] = true;
    }
  }
}

}  // namespace mlx_like
