#include "mlx_like/plan/draft.h"

#include <algorithm>

#include "mlx_like/plan/fusion.h"
#include "mlx_like/runtime/step_accesses.h"

namespace mlx_like::plan {
namespace {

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
                      bool fusible) {
  if (std::find(space.begin(), space.end(), symbols.zero()) != space.end()) return;
  const BufferId target = store.buffer;
  Kernel kernel = squeezed_kernel(*this, space, reduced, std::move(store));
  kernel.fusible = fusible && !node;

  // The store can move up to its newest producer, unless that makes it wait for another stream.
  std::optional<size_t> producer;
  bool crosses_streams = false;
  for (const ExprId id : expressions.parts({kernel.stores[0].value})) {
    const Expr& part = expressions[id];
    if (!part.reads_memory()) continue;
    touch(part.buffer, stream);
    const std::optional<size_t> writer = buffers[part.buffer].writer;
    producer = std::max(producer, writer);
    crosses_streams |= writer && steps[*writer].stream != stream;
  }
  touch(target, stream);

  Kernel* host =
      producer && !crosses_streams ? std::get_if<Kernel>(&steps[*producer].work) : nullptr;
  if (host != nullptr && fuse(*this, *host, kernel)) {
    buffers[target].writer = producer;
  } else {
    buffers[target].writer = steps.size();
    steps.push_back({stream, std::move(kernel), node});
  }
}

void Draft::add_step(Stream stream, Work step) {
  for_each_access(step, [&](const Access& access, Use use) {
    touch(access.buffer, stream);
    if (use != Use::read) buffers[access.buffer].writer = steps.size();
  });
  steps.push_back({stream, std::move(step), node});
}

void Draft::touch(BufferId buffer, Stream stream) {
  DraftBuffer& touched = buffers[buffer];
  if (!touched.stream) touched.stream = stream;
  touched.on_several_streams |= touched.stream != stream;
}

}  // namespace mlx_like::plan
