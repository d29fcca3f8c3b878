#include "mlx_like/transforms/recording/recording_cache.h"

#include <pthread.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "mlx_like/base/hash.h"
#include "mlx_like/graph/collectives.h"
#include "mlx_like/ops/nodes/shapeless.h"
#include "mlx_like/ops/parts/random_words.h"
#include "mlx_like/transforms/recording/shape_inference.h"
#include "mlx_like/transforms/sweep/sweep.h"

namespace mlx_like {
namespace {

constexpr size_t kMaxRecordings = 128;
/// In all the recordings of one function, unless the newest alone has more.
constexpr size_t kMaxNodes = size_t{1} << 21;

uint64_t hash_of(const RecordingCache::Constants& key) {
  Hasher hasher;
  for (const uint64_t word : key) hasher.add(word);
  return hasher.value();
}

/// Ops treat empty arrays apart, so a recording that is recorded with one serves only its own
/// shapes.
bool has_empty(const Inputs& nodes) {
  return std::ranges::any_of(nodes, [](const NodeRef& n) { return element_count(n->shape) == 0; });
}

Shape extents_of(const Inputs& nodes) {
  std::set<int64_t> extents;
  for (const NodeRef& node : nodes) extents.insert(node->shape.begin(), node->shape.end());
  Shape all;
  for (const int64_t extent : extents) all.push_back(extent);
  return all;
}

Inputs joined(Inputs first, const Inputs& second) {
  first.append(second.begin(), second.end());
  return first;
}

/// The first is the default stream, which the key names.
std::vector<CompiledGraph::StreamUse> uses_of(std::span<const Stream> streams) {
  std::vector<CompiledGraph::StreamUse> uses;
  for (const Stream& stream : streams) {
    const bool is_default = stream == default_stream(stream.device);
    uses.push_back({stream.device, stream.index, is_default ? Stream() : stream});
  }
  return uses;
}

bool has_same_defaults(const CompiledGraph& compiled) {
  return std::ranges::all_of(std::span(compiled.streams).subspan(1), [](const auto& use) {
    return use.fixed.state() != nullptr || default_stream(use.device).index == use.index;
  });
}

}  // namespace

Inputs CompiledGraph::replay(Inputs inputs) const {
  if (!is_shapeless) note_use_of_extents();
  for (size_t i = 0; i < key_count; ++i) inputs.push_back(random::implicit_key());
  inputs.append(captured.begin(), captured.end());
  SmallVector<Stream, 2> now;
  for (const StreamUse& use : streams) {
    now.push_back(use.fixed.state() != nullptr ? use.fixed : default_stream(use.device));
  }
  return recording.replay(inputs, now);
}

std::shared_ptr<const CompiledGraph> RecordingCache::find(const Constants& constants,
                                                          const Inputs& inputs) {
  const Key key = key_of(constants, inputs, Detail::shapes);
  std::shared_ptr<const CompiledGraph> found = look_up(key);
  if (found || !is_shapeless_ || has_empty(inputs)) return found;

  const auto general = look_up(key_of(constants, inputs, Detail::ranks));
  if (!general) return nullptr;
  std::optional<RecordedGraph> recording =
      for_shapes_of(general->recording, joined(inputs, general->captured));
  if (!recording) return nullptr;
  found = std::make_shared<const CompiledGraph>(CompiledGraph{
      std::move(*recording), 0, general->captured, general->streams, true, general->note});
  insert(key, found);
  return found;
}

Inputs RecordingCache::record(const Constants& constants, const Inputs& inputs,
                              const Function& function, std::shared_ptr<const void> note) {
  const Key key = key_of(constants, inputs, Detail::shapes);
  const Key general_key = key_of(constants, inputs, Detail::ranks);
  RecordedGraph::Surroundings surroundings{{}, {to_stream({})}};
  const random::KeyLog log;
  const uint64_t earlier_uses = uses_of_extents();
  bool captures_tracer = false;
  RecordedGraph recording = [&] {
    const TransformScope trace;
    trace.claim_new_nodes();
    Inputs sources;
    for (const NodeRef& input : inputs) {
      sources.push_back(trace.placeholder(input->shape, input->dtype));
    }
    const nodes::ShapelessScope scope(is_shapeless_, is_shapeless_ ? extents_of(inputs) : Shape{});
    CollectiveLog collectives;
    const Inputs outputs = nodes_of(function({sources.begin(), sources.end()}));
    RecordedGraph recorded(trace, joined(sources, log.keys), outputs,
                           RecordedGraph::Evaluated::captured, surroundings, collectives.close());
    captures_tracer = std::ranges::any_of(surroundings.captured, [&](const NodeRef& node) {
      return trace.enclosing_may_reach(*node);
    });
    return recorded;
  }();

  const Inputs arguments = joined(joined(inputs, log.keys), surroundings.captured);
  const bool is_shapeless = is_shapeless_ && uses_of_extents() == earlier_uses &&
                            log.keys.empty() && !has_empty(arguments) &&
                            for_shapes_of(recording, arguments);
  if (!is_shapeless) note_use_of_extents();
  Inputs outputs = recording.replay(arguments, surroundings.streams);
  // Another call would have other tracers, or another state to set or read.
  if (captures_tracer || !log.has_only_draws) return outputs;

  const auto compiled = std::make_shared<const CompiledGraph>(
      CompiledGraph{std::move(recording), log.keys.size(), std::move(surroundings.captured),
                    uses_of(surroundings.streams), is_shapeless, std::move(note)});
  if (is_shapeless) insert(general_key, compiled);
  insert(key, compiled);
  return outputs;
}

std::vector<const void*> RecordingCache::notes() const {
  std::vector<const void*> notes;
  const std::scoped_lock lock(mutex_);
  for (const Entry& entry : entries_) {
    const void* note = entry.recording->note.get();
    if (std::ranges::find(notes, note) == notes.end()) notes.push_back(note);
  }
  return notes;
}

std::vector<const CompiledGraph*> RecordingCache::unshared() const {
  std::vector<const CompiledGraph*> all;
  const std::scoped_lock lock(mutex_);
  std::unordered_map<const CompiledGraph*, int64_t> uses;
  for (const Entry& entry : entries_) {
    if (++uses[entry.recording.get()] == entry.recording.use_count())
      all.push_back(entry.recording.get());
  }
  return all;
}

void RecordingCache::clear() {
  std::vector<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(entries_);
}

RecordingCache::Key RecordingCache::key_of(const Constants& constants, const Inputs& inputs,
                                           Detail detail) {
  // The thread counts, since a function may choose its streams by thread.
  Key key{pthread_self(), static_cast<uint64_t>(to_stream({}).index),
          inputs.size() << 1 | static_cast<uint64_t>(detail)};
  for (const NodeRef& input : inputs) {
    key.push_back(input->shape.size() << 8 | static_cast<uint64_t>(input->dtype));
    if (detail == Detail::shapes) key.append(input->shape.begin(), input->shape.end());
  }
  key.append(constants.begin(), constants.end());
  return key;
}

RecordingCache::Entry* RecordingCache::entry_for(const Key& key) {
  const uint64_t hash = hash_of(key);
  for (Entry& entry : entries_) {
    if (entry.hash == hash && std::ranges::equal(entry.key, key)) return &entry;
  }
  return nullptr;
}

std::shared_ptr<const CompiledGraph> RecordingCache::look_up(const Key& key) {
  std::shared_ptr<const CompiledGraph> found;
  {
    const std::scoped_lock lock(mutex_);
    Entry* entry = entry_for(key);
    if (entry == nullptr) return nullptr;
    entry->last_use = ++uses_;
    found = entry->recording;
  }
  if (!has_same_defaults(*found)) return nullptr;
  return found;
}

void RecordingCache::insert(const Key& key, std::shared_ptr<const CompiledGraph> recording) {
  // Recordings hold users' objects, so they are destroyed after the lock is released.
  std::vector<Entry> dropped;
  const std::scoped_lock lock(mutex_);
  const auto drop = [&](Entry& entry) {
    std::swap(entry, entries_.back());
    dropped.push_back(std::move(entries_.back()));
    entries_.pop_back();
    return dropped.back().recording->recording.size();
  };
  if (Entry* stale = entry_for(key)) drop(*stale);
  size_t nodes = recording->recording.size();
  for (const Entry& entry : entries_) nodes += entry.recording->recording.size();
  while (!entries_.empty() && (entries_.size() >= kMaxRecordings || nodes > kMaxNodes)) {
    nodes -= drop(*std::ranges::min_element(entries_, {}, &Entry::last_use));
  }
  entries_.push_back({hash_of(key), ++uses_, {key.begin(), key.end()}, std::move(recording)});
}

}  // namespace mlx_like
