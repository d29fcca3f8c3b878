#include "tests/simulated/device.h"

#include <array>
#include <atomic>

#include "mlx_like/base/error.h"
#include "tests/simulated/controls.h"

namespace mlx_like::simulated {
namespace {

struct DeviceState {
  std::atomic<bool> paused = false;
  std::atomic<bool> dead = false;
};

std::array<DeviceState, kDeviceCount> devices;

}  // namespace

bool is_dead(int device) { return devices[device].dead; }

void check_alive(int device) {
  if (is_dead(device)) fail<DeviceError>("simulated", "GPU ", device, " has died.");
}

void await_resumption(int device) { devices[device].paused.wait(true); }

void set_paused(int device, bool paused) {
  devices[device].paused = paused;
  devices[device].paused.notify_all();
}

void kill(int device) {
  devices[device].dead = true;
  set_paused(device, false);
}

}  // namespace mlx_like::simulated
