#include "mlx_like/plan/lower/call_bodies.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/error.h"
#include "mlx_like/base/hash.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

uint64_t hash_of(const Node& call) {
  Hasher hasher;
  hasher.add(reinterpret_cast<uintptr_t>(call.primitive), call.stream.index);
  for (const int64_t attribute : call.attributes) hasher.add(attribute);
  for (const NodeRef& input : call.inputs) {
    for (const int64_t extent : input->shape) hasher.add(extent);
  }
  return hasher.value();
}

bool have_one_body(const Node& a, const Node& b) {
  const auto are_alike = [](const Node& x, const Node& y) {
    return x.dtype == y.dtype && x.shape == y.shape;
  };
  return a.primitive == b.primitive && a.stream == b.stream && a.attributes == b.attributes &&
         a.origin == b.origin && are_alike(a, b) &&
         std::ranges::equal(a.inputs, b.inputs,
                            [&](const NodeRef& x, const NodeRef& y) { return are_alike(*x, *y); });
}

void check_free_of_extents(const Node& call, const Node& part) {
  const Primitive& primitive = *part.primitive;
  if (primitive.has_free_shape() || primitive.kind == Kind::slice_update ||
      primitive.kind == Kind::input) {
    fail<std::logic_error>(call.primitive->name, "A call's body cannot use `", primitive.name,
                           "`. Build that part outside, and pass it in.");
  }
}

/// It is built on placeholders, so that it cannot see, and fold in, a literal's value.
CallBody build(const Node& call, std::vector<NodeRef>& kept) {
  std::unordered_map<const Node*, uint32_t> number_of;
  Inputs placeholders;
  for (const NodeRef& input : call.inputs) {
    placeholders.push_back(make_node(primitives::input, input->shape, input->dtype, {}, {}));
    number_of.emplace(placeholders.back().get(), number_of.size());
  }
  const Node* result = kept.emplace_back(expand_call(call, placeholders)).get();

  CallBody body;
  std::vector<const Node*> stack{result};
  while (!stack.empty()) {
    const Node* node = stack.back();
    const auto* missing = std::ranges::find_if(
        node->inputs, [&](const NodeRef& input) { return !number_of.contains(input.get()); });
    if (missing != node->inputs.end()) {
      stack.push_back(missing->get());
      continue;
    }
    stack.pop_back();
    if (!number_of.emplace(node, number_of.size()).second) continue;
    check_free_of_extents(call, *node);
    CallBody::Part& part = body.parts.emplace_back(node);
    for (const NodeRef& input : node->inputs) part.inputs.push_back(number_of.at(input.get()));
  }
  body.result = number_of.at(result);
  return body;
}

}  // namespace

const CallBody& CallBodies::of(const Node& call, std::vector<NodeRef>& kept) {
  const auto next = static_cast<uint32_t>(calls_.size());
  const uint32_t id = ids_.find_or_add(
      hash_of(call), next, [&](uint32_t known) { return have_one_body(*calls_[known], call); });
  if (id != next) return bodies_[id];
  calls_.push_back(&call);
  return bodies_.emplace_back(build(call, kept));
}

}  // namespace mlx_like::plan
