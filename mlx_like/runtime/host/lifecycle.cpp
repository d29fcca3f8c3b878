#include "mlx_like/runtime/host/lifecycle.h"

#include <unistd.h>

#include <atomic>

#include "mlx_like/runtime/host/tally.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {
namespace {

std::atomic<bool> stopping = false;
constinit Tally calls;
thread_local int own_calls = 0;

}  // namespace

BackendCall::BackendCall() {
  if (own_calls++ > 0) return;
  calls.add(1);
  if (!stopping || !is_runtime_thread()) return;
  calls.add(-1);
  while (true) pause();
}

BackendCall::~BackendCall() {
  if (--own_calls == 0) calls.add(-1);
}

void BackendCall::forget_all() { calls.add((own_calls > 0 ? 1 : 0) - calls.total()); }

bool BackendCall::is_another_thread_inside() { return calls.total() != (own_calls > 0 ? 1 : 0); }

bool is_shutting_down() { return stopping; }
void begin_shutting_down() { stopping = true; }

}  // namespace mlx_like
