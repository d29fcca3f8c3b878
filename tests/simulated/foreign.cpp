#include "tests/simulated/foreign.h"

#include "tests/simulated/device_stream.h"

namespace mlx_like::simulated {

uintptr_t create_stream(int device) { return DeviceStream::create(device); }

void destroy_stream(uintptr_t handle) { DeviceStream::destroy(handle); }

void launch(uintptr_t handle, std::function<void()> kernel) {
  DeviceStream::find(handle)->push(std::move(kernel));
}

void synchronize_stream(uintptr_t handle) {
  const std::shared_ptr<DeviceStream> stream = DeviceStream::find(handle);
  stream->await(stream->position());
}

void begin_capture(uintptr_t handle) { DeviceStream::find(handle)->begin_capture(); }

std::shared_ptr<const Graph> end_capture(uintptr_t handle) {
  return DeviceStream::find(handle)->end_capture();
}

void replay(const std::shared_ptr<const Graph>& graph, uintptr_t handle) {
  launch(handle, [graph] {
    for (const Work& node : graph->nodes) node();
  });
}

}  // namespace mlx_like::simulated
