#include "mlx_like/ops/nodes/composition.h"

#include <algorithm>
#include <unordered_map>

#include "mlx_like/base/error.h"
#include "mlx_like/graph/function_call.h"

namespace mlx_like::nodes {
namespace {

/// With more, a thread starts afresh. A model needs a few dozen for each length of its input.
constexpr size_t kMaxRecordings = 512;

struct KeyHash {
  size_t operator()(const Composition::Key& key) const {
    uint64_t polynomial = 0;
    for (const uint64_t word : key) polynomial = polynomial * 1'000'003 + word;
    return polynomial;
  }
};

struct KeysEqual {
  bool operator()(const Composition::Key& a, const Composition::Key& b) const {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
};

/// Trivially destructible, since another object's destructor may use an op as the thread ends.
thread_local bool builds_in_full = false;

struct Recordings {
  ~Recordings() { builds_in_full = true; }

  std::unordered_map<Composition::Key, RecordedGraph, KeyHash, KeysEqual> by_key;
};

thread_local Recordings recordings;

}  // namespace

Composition::Composition(uintptr_t op, const Stream& stream) : stream_(stream), key_{op} {
  add(stream.device.type);
  add(stream.device.index);
}

void Composition::add(const array& operand) {
  key_.push_back(operand.shape().size() << 8 | static_cast<uint64_t>(operand.dtype()));
  key_.append(operand.shape().begin(), operand.shape().end());
  arguments_.push_back(operand.node().get());
}

bool Composition::may_replay() const { return !builds_in_full && may_call(arguments_, stream_); }

Inputs Composition::replay() const {
  const auto& known = recordings.by_key;
  const auto found = known.find(key_);
  if (found == known.end()) return {};
  return found->second.replay(arguments_, {&stream_, 1});
}

// A function holds no call of another.
Composition::Recording::Recording(const Composition& composition) : composition_(composition) {
  builds_in_full = true;
}

Composition::Recording::~Recording() { builds_in_full = false; }

array Composition::Recording::stand_in(const array& operand) {
  sources_.push_back(make_node(primitives::input, operand.shape(), operand.dtype(), {}, {}));
  return array(sources_.back());
}

std::optional<array> Composition::Recording::stand_in(const std::optional<array>& operand) {
  return operand ? std::optional(stand_in(*operand)) : std::nullopt;
}

Inputs Composition::Recording::finish(const std::vector<array>& results) const {
  Inputs outputs;
  for (const array& result : results) outputs.push_back(result.node());
  RecordedGraph::Surroundings surroundings{{}, {composition_.stream_}};
  RecordedGraph recording(sources_, outputs, surroundings);
  if (!surroundings.captured.empty() || surroundings.streams.size() > 1) {
    fail<std::logic_error>("composed", "An op uses an array or a stream that it was not given.");
  }
  if (recordings.by_key.size() == kMaxRecordings) recordings.by_key.clear();
  recordings.by_key.emplace(composition_.key_, std::move(recording));
  return composition_.replay();
}

}  // namespace mlx_like::nodes
