#pragma once

namespace mlx_like {

/// How many cores a CPU kernel should leave alone, if it can do so without upsetting its balance.
/// The threads that feed a GPU wake briefly and often, and each time one takes the core of a
/// kernel's thread, the whole kernel waits for it.
int cores_kept_for_gpu_streams();

void note_gpu_stream_started();

}  // namespace mlx_like
