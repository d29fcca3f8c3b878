#include "mlx_like/runtime/host/cores.h"

#include <algorithm>
#include <atomic>

#include "mlx_like/runtime/host/wait.h"

namespace mlx_like {
namespace {

std::atomic<bool> gpu_in_use = false;

}  // namespace

// One for a stream and one for its copies, but at most an eighth of the machine.
int cores_kept_for_gpu_streams() { return gpu_in_use ? std::min(2, usable_cores() / 8) : 0; }

void note_gpu_stream_started() { gpu_in_use = true; }

}  // namespace mlx_like
