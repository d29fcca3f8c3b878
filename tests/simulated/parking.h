// What a real driver does while a stream waits on memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

namespace mlx_like::simulated {

class DeviceStream;

/// A wait on memory, from when a stream is given it until the stream has passed it.
class Park {
 public:
  Park(const DeviceStream& stream, std::function<bool()> is_released);
  ~Park();
  Park(const Park&) = delete;
  Park& operator=(const Park&) = delete;

 private:
  uint64_t number_;
};

/// Blocks, as loading a kernel and freeing memory do, until the parks so far have been passed:
/// those of one device, or of all.
void await_parks(std::optional<int> device);

/// Whether so many of the device's streams are parked that the others cannot run.
bool is_stalled(int device);

}  // namespace mlx_like::simulated
