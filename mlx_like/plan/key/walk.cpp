#include "mlx_like/plan/key/walk.h"

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/function_call.h"
#include "mlx_like/graph/transform_scope.h"
#include "mlx_like/runtime/spill/pressure.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like::plan {
namespace {

using Kind = Primitive::Kind;

constexpr uint64_t kLiteralInput = uint64_t{1} << 63;
/// Where an entry's flags lie in its first word.
constexpr int kFlagsShift = 16;

const Contents* contents_of(const Node& node) {
  return node.contents.load(std::memory_order_relaxed);
}

/// Whether a leaf that nobody else refers to is also the only holder of its storage, fills it, and
/// has no queued reader that the updater's stream does not follow.
bool can_overwrite(const Node& leaf, const Node& updater) {
  const Contents& contents = *contents_of(leaf);
  Storage& storage = *contents.storage;
  if (contents.storage.use_count() != 1 || contents.offset != 0 ||
      storage.home()->bytes() != element_count(leaf.shape) * size_of(leaf.dtype)) {
    return false;
  }
  // Another framework may be capturing, and each replay would then start from the last one's
  // result.
  const Worker& worker = Worker::of(updater.stream);
  if (worker.is_shared()) return false;
  const BufferRef* buffer = storage.find(updater.stream.device);
  return buffer == nullptr || (*buffer)->can_be_overwritten_by(worker);
}

}  // namespace

void Walk::run(std::span<Node* const> roots, Destination destination) {
  entries.clear();
  leaves.clear();
  shared_calls.clear();
  structure.clear();
  parameters.clear();
  oldest_trace = TransformScope::oldest_active();
  debug_mode = debug::mode();
  operation_count_ = 0;
  has_work_ = has_contiguous_ = false;
  for (Node* root : roots) {
    if (root->is_literal()) continue;
    visit(root);
    entries[root->walk_index].flags |= destination == Destination::host ? kHeld | kForHost : kHeld;
  }
  if (!has_work_) return;
  for (Entry& entry : entries) {
    if (entry.references > entry.edges) entry.flags |= kHeld;
    if (entry.is(kLeaf)) encode_leaf(entry);
    structure[entry.first_word] |= uint64_t{entry.flags} << kFlagsShift;
  }
  parameters.push_back(1);
  gpu_limit = tightest_gpu_limit();
  structure.push_back(gpu_limit);
  if (is_debugged()) structure.push_back(~static_cast<uint64_t>(debug_mode));
}

bool Walk::visited(const Node& node) const {
  return node.walk_index < entries.size() && entries[node.walk_index].node == &node;
}

void Walk::visit(Node* root) {
  stack_.clear();
  if (!visited(*root)) enter(root);
  while (!stack_.empty()) {
    Frame& frame = stack_.back();
    if (frame.next_input < frame.node->inputs.size()) {
      Node* input = frame.node->inputs[frame.next_input++].get();
      if (!input->is_literal() && !visited(*input)) enter(input);
    } else {
      finish(frame.node);
      stack_.pop_back();
    }
  }
}

void Walk::enter(Node* node) {
  if (contents_of(*node) != nullptr) return finish(node);
  for (const NodeRef& input : node->inputs) prefetch(*input);
  prefetch(node->attributes.data(), sizeof(int64_t));
  prefetch(node->parameters.data(), sizeof(int64_t));
  stack_.push_back({node, 0});
}

void Walk::finish(Node* node) {
  node->walk_index = static_cast<uint32_t>(entries.size());
  Entry& entry = entries.emplace_back(node, contents_of(*node));
  entry.references = node->references.load(std::memory_order_acquire);
  entry.has_user_objects = node->action || node->rules;
  entry.first_word = static_cast<uint32_t>(structure.size());
  structure.push_back(static_cast<uint64_t>(node->dtype) | node->shape.size() << 8);
  if (entry.contents != nullptr) {
    entry.flags = kLeaf;
    leaves.push_back(node->walk_index);
    prefetch(*entry.contents);
    return;
  }
  encode(entry);
  const Kind kind = node->primitive->kind;
  has_work_ = true;
  has_contiguous_ |= kind == Kind::contiguous;
  if (node->trace >= oldest_trace) return;
  if ((kind == Kind::slice_update || kind == Kind::scatter) && !node->inputs[1]->is_literal()) {
    entries[node->inputs[1]->walk_index].updater = node;
  }
}

void Walk::encode(Entry& entry) {
  const Node& node = *entry.node;
  entry.first_parameter = static_cast<uint32_t>(parameters.size());
  structure.back() |= node.attributes.size() << 24 | static_cast<uint64_t>(node.stream.index) << 32;
  structure.push_back(reinterpret_cast<uintptr_t>(node.primitive));
  structure.push_back(node.inputs.size());
  for (const int64_t attribute : node.attributes) structure.push_back(attribute);
  if (node.primitive->has_free_shape()) {
    for (const int64_t extent : node.shape) parameters.push_back(extent);
  }
  for (const int64_t parameter : node.parameters) parameters.push_back(parameter);
  if (const FunctionCall* call = as_function_call(node)) encode_function(node, *call->function);
  for (const NodeRef& input : node.inputs) {
    if (input->is_literal()) {
      structure.push_back(kLiteralInput | static_cast<uint64_t>(input->dtype));
      parameters.push_back(input->parameters[0]);
    } else {
      structure.push_back(input->walk_index);
      if (node.trace < oldest_trace) ++entries[input->walk_index].edges;
    }
  }
}

void Walk::encode_function(const Node& call, const GraphFunction& function) {
  structure.push_back(function.structure_id());
  parameters.insert(parameters.end(), function.parameters().begin(), function.parameters().end());
  operation_count_ += function.body().operations.size();
  has_contiguous_ |= function.has_contiguous();
  if (function.results().size() > 1) shared_calls.push_back(call.walk_index);
  for (const uint32_t place : function.updated_inputs()) {
    const Node& target = *call.inputs[place];
    if (!target.is_literal()) entries[target.walk_index].updater = &call;
  }
}

void Walk::encode_leaf(Entry& entry) {
  const Node& node = *entry.node;
  const Contents& contents = *entry.contents;
  prefetch(*contents.storage);
  entry.first_parameter = static_cast<uint32_t>(parameters.size());
  for (const int64_t extent : node.shape) parameters.push_back(extent);
  parameters.push_back(contents.offset);
  if (!is_row_major(node.shape, contents.strides)) {
    entry.flags |= kStrided;
    for (const int64_t stride : contents.strides) parameters.push_back(stride);
  } else if (entry.updater != nullptr && !entry.is(kHeld) && can_overwrite(node, *entry.updater)) {
    entry.flags |= kDonatable;
  }
  if (has_contiguous_ &&
      2 * element_count(node.shape) * size_of(node.dtype) < contents.storage->home()->bytes()) {
    entry.flags |= kSmallPart;
  }
  // Beyond that, a plan does not depend on who holds its leaves.
  entry.flags &= kLeaf | kStrided | kDonatable | kSmallPart;
}

}  // namespace mlx_like::plan
