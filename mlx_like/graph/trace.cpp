#include "mlx_like/graph/trace.h"

#include <limits>
#include <set>

#include "mlx_like/graph/detaching.h"
#include "mlx_like/runtime/locks.h"

namespace mlx_like {
namespace {

constexpr uint64_t kNone = std::numeric_limits<uint64_t>::max();

struct ActiveTraces {
  uint64_t newest = 0;
  std::set<uint64_t> ids;
  std::atomic<uint64_t> oldest = kNone;
};

ActiveTraces& active() {
  static auto* const instance = new ActiveTraces;
  return *instance;
}

}  // namespace

Trace::Trace() {
  ActiveTraces& traces = active();
  const auto lock = locked(Lock::traces);
  id_ = ++traces.newest;
  traces.ids.insert(id_);
  traces.oldest = *traces.ids.begin();
}

Trace::~Trace() {
  {
    ActiveTraces& traces = active();
    const auto lock = locked(Lock::traces);
    traces.ids.erase(id_);
    traces.oldest = traces.ids.empty() ? kNone : *traces.ids.begin();
    if (traces.oldest < id_) return;
  }
  detach_what_traces_have_left();
}

NodeRef Trace::tracer(NodeRef value) const {
  const Node& node = *value;
  NodeRef alias =
      make_node(primitives::alias, node.shape, node.dtype, to_stream({}), {std::move(value)});
  alias->trace = std::max(alias->trace, id_);
  return alias;
}

uint64_t Trace::oldest_active() { return active().oldest; }

}  // namespace mlx_like
