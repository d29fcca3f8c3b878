#include "backend/cuda/driver/library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::cuda {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

std::string parent_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "" : path.substr(0, slash);
}

std::vector<std::string> toolkit_folders() {
  std::vector<std::string> folders;
  if (Dl_info plugin; dladdr(&kOpenFlags, &plugin) != 0) {
    // The plugin lies in site-packages/mlx_like, or in a folder of it.
    const std::string folder = parent_of(plugin.dli_fname);
    for (const char* package : {"cu13", "cudnn", "nccl"}) {
      folders.push_back(concat(folder, "/../nvidia/", package, "/lib"));
      folders.push_back(concat(folder, "/../../nvidia/", package, "/lib"));
    }
  }
  if (const char* home = std::getenv("CUDA_HOME")) {
    folders.push_back(concat(home, "/lib64"));
    folders.push_back(concat(home, "/lib"));
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

}  // namespace

Library Library::from_toolkit(const std::string& file) {
  // By bare name, the loader prefers a loaded library of that soname to any on its path.
  if (void* handle = dlopen(file.c_str(), kOpenFlags)) return Library(handle);
  std::string problem = "was not found";
  for (const std::string& folder : toolkit_folders()) {
    const std::string path = concat(folder, '/', file);
    if (access(path.c_str(), F_OK) != 0) continue;
    if (void* handle = dlopen(path.c_str(), kOpenFlags)) return Library(handle);
    problem = concat("did not load (", dlerror(), ")");
  }
  fail<DeviceError>("cuda", file, ' ', problem,
                    ". Install it with: pip install \"mlx_like[cuda]\"");
}

Library Library::from_driver() {
  if (void* handle = dlopen("libcuda.so.1", kOpenFlags)) return Library(handle);
  fail<DeviceError>("cuda", "No NVIDIA driver was found (", dlerror(), ").");
}

Library::Library(void* handle) : handle_(handle) {
  if (link_map* map = nullptr; dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0) {
    path_ = map->l_name;
  }
  // Exit handlers run in reverse, so this stops the streams before the library tears itself down.
  std::atexit(shut_down);
}

void* Library::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail<DeviceError>("cuda", path_, " lacks ", name, ". Update it.");
  return address;
}

}  // namespace mlx_like::cuda
