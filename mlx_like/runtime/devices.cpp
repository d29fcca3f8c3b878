#include "mlx_like/runtime/devices.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/fork.h"

namespace mlx_like {
namespace {

struct Plugin {
  Backend* backend = nullptr;
  std::string why_not;
};

std::string plugin_path() {
  const char* chosen = std::getenv("MLX_LIKE_BACKEND");
  if (chosen != nullptr && *chosen != '\0') {
    if (std::string_view(chosen) == "none") throw DeviceError("MLX_LIKE_BACKEND is \"none\".");
    return chosen;
  }
  Dl_info core{};
  dladdr(reinterpret_cast<void*>(&plugin_path), &core);
  const auto path = std::filesystem::path(core.dli_fname).replace_filename("libmlx_like_cuda.so");
  if (!std::filesystem::exists(path)) {
    throw DeviceError(concat("This build has no CUDA plugin (", path.string(),
                             "). Build it again where the CUDA toolkit is installed."));
  }
  return path;
}

Backend* open_backend(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw DeviceError(concat("The plugin cannot be opened: ", dlerror()));
  const auto version = reinterpret_cast<decltype(&mlx_like_interface_version)>(
      dlsym(library, "mlx_like_interface_version"));
  const auto open =
      reinterpret_cast<decltype(&mlx_like_open_backend)>(dlsym(library, "mlx_like_open_backend"));
  if (version == nullptr || open == nullptr) {
    throw DeviceError(concat(path, " is not an mlx_like plugin."));
  }
  if (version() != kBackendInterfaceVersion) {
    throw DeviceError(concat(path, " has backend interface ", version(),
                             ", but this library needs ", kBackendInterfaceVersion,
                             ". Build the plugin again, against this library's headers."));
  }
  Backend* backend = open();
  Fork::note_driver_opened();
  return backend;
}

const Plugin& plugin() {
  static const Plugin* const opened = []() -> Plugin* {
    try {
      return new Plugin{open_backend(plugin_path()), ""};
    } catch (const std::exception& error) {
      return new Plugin{nullptr, error.what()};
    }
  }();
  return *opened;
}

}  // namespace

int device_count(Device::DeviceType type) {
  if (type == Device::cpu) return 1;
  return plugin().backend != nullptr ? plugin().backend->device_count() : 0;
}

bool is_available(Device device) {
  return device.index >= 0 && device.index < device_count(device.type);
}

std::string gpu_unavailable_reason() { return plugin().why_not; }

Properties device_info(Device device) { return backend_of(device).device_info(device.index); }

std::map<std::string, std::string> libraries() {
  std::map<std::string, std::string> all = cpu_backend().libraries();
  if (plugin().backend != nullptr) all.merge(plugin().backend->libraries());
  return all;
}

Backend& backend_of(Device device) {
  if (!is_available(device)) {
    const int count = device_count(device.type);
    fail("device", device, " is not available. ",
         count == 0 ? plugin().why_not : concat("The last of its type is number ", count - 1, "."));
  }
  return device.type == Device::cpu ? cpu_backend() : *plugin().backend;
}

}  // namespace mlx_like
