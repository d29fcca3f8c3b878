#include "mlx_like/base/python_packages.h"

#include <dlfcn.h>

#include <string_view>
#include <utility>

namespace mlx_like {
namespace {

/// Never destroyed, since a stream's thread may open a library during exit.
std::vector<std::string>& python_path() {
  static auto* const folders = new std::vector<std::string>;
  return *folders;
}

std::vector<std::string> own_package_folders() {
  Dl_info core{};
  if (dladdr(reinterpret_cast<void*>(&python_path), &core) == 0) return {};
  const std::string_view file = core.dli_fname;
  const std::string folder(file.substr(0, file.rfind('/') + 1));
  // The library lies in site-packages/mlx_like, or in a folder of it.
  return {folder + "..", folder + "../.."};
}

}  // namespace

std::vector<std::string> package_folders() {
  std::vector<std::string> folders = own_package_folders();
  folders.insert(folders.end(), python_path().begin(), python_path().end());
  return folders;
}

void set_python_path(std::vector<std::string> folders) { python_path() = std::move(folders); }

}  // namespace mlx_like
