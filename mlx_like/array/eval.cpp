#include "mlx_like/array/eval.h"

#include "mlx_like/array/prompt_eval.h"
#include "mlx_like/array/reading.h"
#include "mlx_like/graph/contents.h"

namespace mlx_like {
namespace {

/// The fences behind which scheduled arrays have their values.
Fences fences_of(const std::vector<array>& outputs) {
  Fences fences;
  const auto add = [&](const FenceRef& fence) {
    if (fence && (fences.empty() || fences.back() != fence)) fences.push_back(fence);
  };
  for (const array& output : outputs) {
    const Contents* contents = output.node()->contents.load(std::memory_order_acquire);
    if (contents == nullptr) continue;
    add(contents->storage->home()->ready());
  }
  return fences;
}

/// A rolled-back update comes first. Its values could otherwise raise later, when they are saved.
void await_all(const std::vector<array>& outputs) {
  for (const array& output : outputs) raise_unread_notice(*output.node());
  for (const array& output : outputs) await(*output.node());
}

SmallVector<Node*> nodes_of(const std::vector<array>& outputs) {
  SmallVector<Node*> roots;
  for (const array& output : outputs) roots.push_back(output.node().get());
  return roots;
}

}  // namespace

Backlog queue_work(const std::vector<array>& outputs) {
  const SmallVector<Node*> roots = nodes_of(outputs);
  return plan::schedule({roots.data(), roots.size()}, plan::Destination::anywhere);
}

Backlog queue_work_promptly(const std::vector<array>& outputs,
                            const std::function<void()>& before_long_work) {
  const SmallVector<Node*> roots = nodes_of(outputs);
  return plan::schedule({roots.data(), roots.size()}, plan::Destination::anywhere,
                        /*is_awaited=*/false, before_long_work);
}

void async_eval(const std::vector<array>& outputs) { queue_work(outputs).wait(); }

void eval(const std::vector<array>& outputs) {
  const SmallVector<Node*> roots = nodes_of(outputs);
  plan::schedule({roots.data(), roots.size()}, plan::Destination::anywhere, /*is_awaited=*/true)
      .wait();
  // The last is likely to end last, and one long wait spins less than many short ones.
  const Fences fences = fences_of(outputs);
  for (size_t i = fences.size(); i-- > 0;) fences[i]->wait();
  await_all(outputs);
}

void when_ready(const std::vector<array>& outputs,
                std::function<void(std::exception_ptr)> callback) {
  async_eval(outputs);
  call_when_settled(fences_of(outputs), [outputs, callback = std::move(callback)] {
    std::exception_ptr failure;
    try {
      await_all(outputs);
    } catch (...) {
      failure = std::current_exception();
    }
    callback(failure);
  });
}

}  // namespace mlx_like
