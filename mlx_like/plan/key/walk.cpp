#include "mlx_like/plan/key/walk.h"

#include <algorithm>
#include <list>

#include "mlx_like/base/prefetch.h"
#include "mlx_like/graph/contents.h"
#include "mlx_like/graph/found_nodes.h"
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
/// A step follows an edge, or finishes a node or an entry.
constexpr size_t kStepsToFirstPause = 8192;
constexpr size_t kStepsBetweenPauses = 2048;
/// A walk that pauses makes room for this many, since moving long lists would hold up others too.
constexpr size_t kEntriesOfLongWalk = size_t{1} << 18;

struct Aside {
  const Walk* walk;
  bool is_stale = false;
  /// The places of its leaves whose `walk_index` is now another walk's.
  std::vector<uint32_t> displaced = {};
};

/// Under the scheduling lock. It is never destroyed, and a forked child may still read it.
std::list<Aside>* walks_aside = nullptr;

bool has_walks_aside() { return walks_aside != nullptr && !walks_aside->empty(); }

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

void Walk::run(std::span<Node* const> roots, Destination destination, const Pause& pause) {
  entries.clear();
  leaves.clear();
  held.clear();
  shared_calls.clear();
  donatable_leaves_.clear();
  structure.clear();
  parameters.clear();
  oldest_trace = TransformScope::oldest_active();
  debug_mode = debug::mode();
  operation_count_ = 0;
  steps_to_pause_ = kStepsToFirstPause;
  has_work_ = has_contiguous_ = has_listed_nodes_ = false;
  for (Node* root : roots) {
    if (root->is_literal()) continue;
    visit(root, pause);
    entries[root->walk_index].flags |= destination == Destination::host ? kHeld | kForHost : kHeld;
  }
  if (!has_work_) return;
  for (uint32_t place = 0; place < entries.size(); ++place) {
    Entry& entry = entries[place];
    if (--steps_to_pause_ == 0) take_pause(pause);
    if (entry.references > entry.edges) entry.flags |= kHeld;
    if (entry.is(kLeaf)) encode_leaf(entry);
    if (entry.is(kDonatable)) donatable_leaves_.push_back(place);
    if (entry.is(kHeld)) held.push_back(place);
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

bool Walk::set_aside(const std::function<void()>& meanwhile) {
  if (walks_aside == nullptr) walks_aside = new std::list<Aside>;
  const uint64_t found_before = found_nodes_kept;
  const auto listed = walks_aside->insert(walks_aside->end(), Aside{this});
  try {
    meanwhile();
  } catch (...) {
    walks_aside->erase(listed);
    throw;
  }
  const Aside aside = std::move(*listed);
  walks_aside->erase(listed);
  // A trace that has ended will not come back for the nodes that were to keep their inputs for it.
  if (aside.is_stale || found_nodes_kept != found_before ||
      TransformScope::oldest_active() > oldest_trace) {
    return false;
  }
  for (const uint32_t place : aside.displaced) {
    tell_walks_aside(*entries[place].node);
    entries[place].node->walk_index = place;
  }
  return std::ranges::all_of(donatable_leaves_, [this](uint32_t place) {
    return can_overwrite(*entries[place].node, *entries[place].updater);
  });
}

void Walk::tell_walks_aside(const Node& node) {
  const uint32_t index = node.walk_index;
  for (Aside& aside : *walks_aside) {
    const Walk& walk = *aside.walk;
    if (!walk.visited(node)) {
      aside.is_stale |= index < walk.stack_.size() && walk.stack_[index].node == &node;
    } else if (walk.entries[index].is(kLeaf)) {
      aside.displaced.push_back(index);
    } else {
      aside.is_stale = true;
    }
  }
}

void Walk::take_pause(const Pause& pause) {
  steps_to_pause_ = kStepsBetweenPauses;
  if (pause) pause();
}

void Walk::visit(Node* root, const Pause& pause) {
  stack_.clear();
  if (!visited(*root)) enter(root);
  while (!stack_.empty()) {
    if (--steps_to_pause_ == 0) {
      entries.reserve(kEntriesOfLongWalk);
      structure.reserve(8 * kEntriesOfLongWalk);
      stack_.reserve(kEntriesOfLongWalk);
      take_pause(pause);
    }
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
  if (has_walks_aside()) tell_walks_aside(*node);
  if (contents_of(*node) != nullptr) return finish(node);
  node->walk_index = static_cast<uint32_t>(stack_.size());
  for (const NodeRef& input : node->inputs) prefetch(*input);
  prefetch(node->attributes.data(), sizeof(int64_t));
  prefetch(node->parameters.data(), sizeof(int64_t));
  stack_.push_back({node, 0});
}

void Walk::finish(Node* node) {
  node->walk_index = static_cast<uint32_t>(entries.size());
  Entry& entry = entries.emplace_back(node, contents_of(*node));
  entry.references = node->references.load(std::memory_order_acquire);
  entry.first_word = static_cast<uint32_t>(structure.size());
  structure.push_back(static_cast<uint64_t>(node->dtype) | node->shape.size() << 8);
  if (entry.contents != nullptr) {
    entry.flags = kLeaf;
    leaves.push_back(node->walk_index);
    prefetch(*entry.contents);
    return;
  }
  entry.has_user_objects = node->action || node->rules;
  encode(entry);
  const Kind kind = node->primitive->kind;
  has_work_ = true;
  has_listed_nodes_ |= node->is_listed;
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
  const FunctionStructure& form = function.structure();
  structure.push_back(form.id());
  parameters.insert(parameters.end(), function.parameters().begin(), function.parameters().end());
  operation_count_ += function.size();
  has_contiguous_ |= form.has_contiguous();
  if (form.results().size() > 1) shared_calls.push_back(call.walk_index);
  for (const uint32_t place : form.updated_inputs()) {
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
