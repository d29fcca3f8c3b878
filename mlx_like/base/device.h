// Names for the CPU and the GPUs.
#pragma once

#include <cstdint>
#include <string>

namespace mlx_like {

/// The CPU, or one GPU. Naming a device does not check that it exists.
struct Device {
  /// Also spelled `Device::cpu` and `Device::gpu`.
  enum class DeviceType : uint8_t { cpu, gpu };
  static constexpr DeviceType cpu = DeviceType::cpu;
  static constexpr DeviceType gpu = DeviceType::gpu;

  /// A type alone stands for its first device.
  constexpr Device(DeviceType type, int index = 0) : type(type), index(index) {}
  bool operator==(const Device&) const = default;

  DeviceType type;
  int index;
};

/// "Device(gpu, 0)".
inline std::string to_string(Device device) {
  return (device.type == Device::cpu ? "Device(cpu, " : "Device(gpu, ") +
         std::to_string(device.index) + ")";
}

}  // namespace mlx_like
