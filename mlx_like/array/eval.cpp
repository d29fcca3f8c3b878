#include "mlx_like/array/eval.h"

#include "mlx_like/array/reading.h"
#include "mlx_like/graph/contents.h"

namespace mlx_like {

void async_eval(const std::vector<array>& outputs) {
  SmallVector<Node*> roots;
  for (const array& output : outputs) roots.push_back(output.node().get());
  plan::schedule({roots.data(), roots.size()}, plan::Destination::anywhere);
}

void eval(const std::vector<array>& outputs) {
  async_eval(outputs);
  for (const array& output : outputs) {
    const Contents* contents = output.node()->contents.load(std::memory_order_acquire);
    if (contents == nullptr) continue;
    if (const FenceRef& ready = contents->storage->home()->ready()) ready->wait();
  }
  for (const array& output : outputs) await(*output.node());
}

}  // namespace mlx_like
