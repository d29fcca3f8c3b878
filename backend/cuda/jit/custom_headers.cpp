#include "backend/cuda/jit/custom_headers.h"

#include <algorithm>

#include "backend/cuda/driver/library.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

namespace fs = std::filesystem;

ToolkitHeaders::ToolkitHeaders(const fs::path& nvrtc_library) {
  std::vector<fs::path> roots = {nvrtc_library.parent_path() / ".."};
  for (const std::string& root : toolkit_roots()) roots.emplace_back(root);

  for (const fs::path& root : roots) {
    for (const char* name : {"include", "include/cccl"}) {
      std::error_code error;
      const std::string folder = fs::canonical(root / name, error);
      if (error || std::find(folders.begin(), folders.end(), folder) != folders.end()) continue;
      folders.push_back(folder);
      // Package managers replace files instead of rewriting them, which touches the folder.
      stamp += concat(' ', fs::last_write_time(folder, error).time_since_epoch().count());
    }
  }
}

}  // namespace mlx_like::cuda
