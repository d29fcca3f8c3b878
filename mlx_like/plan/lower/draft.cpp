#include "mlx_like/plan/lower/draft.h"

#include <algorithm>
#include <limits>

#include "mlx_like/plan/lower/fusion.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/host/fork.h"
#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::plan {
namespace {

/// How many of a buffer's readers a store tries to join.
constexpr size_t kMaxSiblings = 4;
/// A store that reduces nothing moves no further up to a sibling, since its result lives from
/// there.
constexpr size_t kMaxSiblingDistance = 8;
/// Buffers below this fraction of what a kernel may touch cannot add up to much, and need one
/// guard.
constexpr int64_t kNegligibleShare = 64;
constexpr int64_t kFewBuffers = 16;

/// A kernel of one store, without the axes of extent 1.
Kernel squeezed_kernel(Draft& draft, const Syms& space, AxisMask reduced, Store store) {
  Kernel kernel;
  AxisMap axes;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    if (space[axis] == draft.symbols.one()) continue;
    if (has_axis(reduced, axis)) kernel.reduced |= AxisMask{1} << axes.size();
    axes.push_back(static_cast<int>(axis));
    kernel.space.push_back(space[axis]);
  }
  if (axes.size() < space.size()) {
    store.layout.strides = pick(store.layout.strides, axes, draft.symbols.zero());
    store.value = draft.expressions.viewed(store.value, axes, draft.symbols.zero());
  }
  kernel.stores.push_back(std::move(store));
  return kernel;
}

}  // namespace

BufferId Draft::new_buffer(const Syms& shape, Dtype dtype) {
  DraftBuffer& buffer = buffers.emplace_back();
  buffer.bytes = symbols.multiply(symbols.product(shape),
                                  symbols.constant(static_cast<int64_t>(size_of(dtype))));
  buffer.disposable = true;
  return static_cast<BufferId>(buffers.size() - 1);
}

void Draft::add_store(Stream stream, const Syms& space, AxisMask reduced, Store store,
                      Writes writes) {
  if (std::find(space.begin(), space.end(), symbols.zero()) != space.end()) return;
  const BufferId target = store.buffer;
  Kernel kernel = squeezed_kernel(*this, space, reduced, std::move(store));
  kernel.fusible = writes != Writes::alone && !node;
  const ExprId value = kernel.stores[0].value;
  if (writes == Writes::whole && reduced == 0) buffers[target].recipe = {kernel.space, value};

  const SmallVector<BufferId> sources = sources_of(value);
  const size_t step = join(stream, kernel, sources, writes).value_or(steps.size());
  if (step == steps.size()) append(stream, std::move(kernel));
  for (const BufferId source : sources) {
    const std::optional<size_t> writer = buffers[source].writer;
    if (writer && steps[*writer].stream != stream) steps[step].awaited.push_back(*writer);
    touch(source, stream, step);
    SmallVector<size_t>& readers = buffers[source].readers;
    if (std::find(readers.begin(), readers.end(), step) != readers.end()) continue;
    if (readers.size() == kMaxSiblings) readers.erase(readers.begin());
    readers.push_back(step);
  }
  touch(target, stream, step);
  buffers[target].writer = step;
}

/// The step that has taken the guest in, if one has.
std::optional<size_t> Draft::join(const Stream& stream, const Kernel& guest,
                                  const SmallVector<BufferId>& sources, Writes writes) {
  // The store can move up to its newest producer, unless it brings a new wait for another stream.
  std::optional<size_t> producer;
  SmallVector<size_t> awaited;
  for (const BufferId source : sources) {
    const std::optional<size_t> writer = buffers[source].writer;
    if (writer && steps[*writer].stream != stream) awaited.push_back(*writer);
    producer = std::max(producer, writer);
  }
  const std::optional<size_t> user = buffers[guest.stores[0].buffer].user;
  const auto joins = [&](size_t step, FusionKind fusion_kind) {
    const bool follows_users = step > user || (step == user && writes == Writes::piece);
    Kernel* const host = std::get_if<Kernel>(&steps[step].work);
    const auto is_awaited = [&](size_t other) {
      return std::ranges::find(steps[step].awaited, other) != steps[step].awaited.end();
    };
    return step >= closed_steps && follows_users && host != nullptr &&
           steps[step].stream == stream && std::ranges::all_of(awaited, is_awaited) &&
           !would_hold_up_others(step, sources) &&
           fit_in_one_kernel(stream.device, buffers_of(*host, guest)) &&
           fuse(*this, *host, guest, fusion_kind);
  };
  if (producer && joins(*producer, FusionKind::producer)) return producer;
  if (writes == Writes::piece && user > producer && joins(*user, FusionKind::sibling)) return user;

  for (const BufferId source : sources) {
    for (const size_t reader : buffers[source].readers) {
      const bool is_near = guest.reduced != 0 || steps.size() - reader <= kMaxSiblingDistance;
      if (reader > producer && is_near && joins(reader, FusionKind::sibling))
        return joined_readers.emplace_back(reader);
    }
  }
  return {};
}

/// Whether a kernel is sure to start no sooner than another step.
bool Draft::follows(size_t step, size_t other) const {
  const auto is_behind = [&](size_t later) {
    return later >= other && steps[later].stream == steps[other].stream;
  };
  return is_behind(step) || std::ranges::any_of(steps[step].awaited, is_behind);
}

/// A leaf may still be waiting for the very host call, or other stream, that the step feeds.
bool Draft::would_hold_up_others(size_t step, const SmallVector<BufferId>& sources) const {
  return step < private_steps_ && std::ranges::any_of(sources, [&](BufferId id) {
           const DraftBuffer& source = buffers[id];
           return source.leaf && !follows(step, source.first_user.value_or(step + 1));
         });
}

void Draft::append(Stream stream, std::variant<Kernel, Work> work) {
  if (!steps.empty() && steps.back().stream != stream) private_steps_ = steps.size();
  if (std::get_if<ActionStep>(std::get_if<Work>(&work)) != nullptr) {
    private_steps_ = steps.size() + 1;
    has_actions = true;
  }
  steps.push_back({std::move(stream), std::move(work), node});
}

void Draft::add_step(Stream stream, Work step) {
  for_each_access(step, [&](const Access& access, Use use) {
    touch(access.buffer, stream, steps.size());
    if (use != Use::read) buffers[access.buffer].writer = steps.size();
  });
  append(stream, std::move(step));
}

// A store joins no kernel before its sources' writers, so an empty kernel poses as the writer.
void Draft::seal(BufferId buffer) {
  std::optional<size_t>& writer = buffers[buffer].writer;
  const Stream stream = steps[writer.value()].stream;
  const Kernel* last = std::get_if<Kernel>(&steps.back().work);
  if (last == nullptr || !last->stores.empty() || steps.back().stream != stream)
    append(stream, Kernel{{}, 0, {}, /*fusible=*/false});
  writer = steps.size() - 1;
}

SmallVector<BufferId> Draft::buffers_of(const Kernel& host, const Kernel& guest) {
  SmallVector<BufferId> touched;
  SmallVector<ExprId> values;
  for (const Kernel* kernel : {&host, &guest}) {
    for (const Store& store : kernel->stores) {
      touched.push_back(store.buffer);
      values.push_back(store.value);
    }
  }
  for (const ExprId id : expressions.parts(values)) {
    if (expressions[id].reads_memory()) touched.push_back(expressions[id].buffer);
  }
  return touched;
}

int64_t Draft::memory_of(Device gpu) {
  const auto [known, is_new] = memory_of_gpu_.try_emplace(gpu.index);
  if (is_new) {
    // A forked child cannot ask the driver. Any size will do, since its GPU work fails.
    const size_t total = Fork::lost_the_gpu()
                             ? std::numeric_limits<int32_t>::max()
                             : std::get<int64_t>(device_info(gpu).at("total_memory"));
    known->second = static_cast<int64_t>(std::min(total, gpu_limit_));
  }
  return known->second;
}

bool Draft::fit_in_one_kernel(Device device, SmallVector<BufferId> touched) {
  if (device.type != Device::gpu) return true;
  const int64_t allowed = memory_of(device) / 2;
  std::ranges::sort(touched);
  touched.resize(
      static_cast<size_t>(std::unique(touched.begin(), touched.end()) - touched.begin()));
  // The higher a bound, the fewer new lengths cross it.
  const auto is_modest = [&](BufferId id) {
    return !symbols.less(symbols.constant(allowed / kFewBuffers), buffers[id].bytes);
  };
  if (touched.size() <= kFewBuffers && std::ranges::all_of(touched, is_modest)) return true;
  Sym sum = symbols.zero();
  for (const BufferId id : touched) {
    if (symbols.less(symbols.constant(allowed / kNegligibleShare), buffers[id].bytes))
      sum = symbols.add(sum, buffers[id].bytes);
  }
  return !symbols.less(symbols.constant(allowed), sum);
}

void Draft::touch(BufferId buffer, const Stream& stream, size_t step) {
  DraftBuffer& touched = buffers[buffer];
  touched.user = std::max(touched.user.value_or(step), step);
  touched.first_user = std::min(touched.first_user.value_or(step), step);
  if (!touched.stream) touched.stream = stream;
  touched.on_several_streams |= touched.stream != stream;
}

}  // namespace mlx_like::plan
