#include "backend/cuda/driver/library.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>

#include "mlx_like/base/error.h"
#include "mlx_like/base/python_packages.h"
#include "mlx_like/runtime/stream.h"

namespace mlx_like::cuda {
namespace {

constexpr int kOpenFlags = RTLD_LAZY | RTLD_LOCAL;

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<std::string> roots_of_nvidia_packages() {
  std::vector<std::string> roots;
  for (const std::string& packages : package_folders()) {
    // The cuDNN and the NCCL for CUDA 12 have the same paths as ours.
    if (!exists(packages + "/nvidia/cu13")) continue;
    for (const char* name : {"cu13", "cudnn", "nccl"}) {
      roots.push_back(concat(packages, "/nvidia/", name));
    }
  }
  return roots;
}

/// Opens the first copy that loads. One that does not leaves its reason in `problem`.
void* open_under(const std::vector<std::string>& roots, const std::string& file,
                 std::string& problem) {
  for (const std::string& root : roots) {
    for (const char* folder : {"/lib64/", "/lib/"}) {
      const std::string path = concat(root, folder, file);
      if (!exists(path)) continue;
      if (void* handle = dlopen(path.c_str(), kOpenFlags)) return handle;
      problem = concat("did not load (", dlerror(), ")");
    }
  }
  return nullptr;
}

}  // namespace

std::vector<std::string> toolkit_roots() {
  std::vector<std::string> roots = roots_of_nvidia_packages();
  if (const char* home = std::getenv("CUDA_HOME")) roots.emplace_back(home);
  roots.emplace_back("/usr/local/cuda");
  return roots;
}

Library Library::from_toolkit(const std::string& file) {
  std::string problem = "was not found";
  void* handle = dlopen(file.c_str(), kOpenFlags | RTLD_NOLOAD);
  // A torch in the same environment loads pip's, and their parts bind to the first of each soname.
  // Had we loaded the system's, it would run on a mix of two versions.
  if (handle == nullptr) handle = open_under(roots_of_nvidia_packages(), file, problem);
  if (handle == nullptr) handle = dlopen(file.c_str(), kOpenFlags);
  if (handle == nullptr) handle = open_under(toolkit_roots(), file, problem);
  if (handle != nullptr) return Library(handle);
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
