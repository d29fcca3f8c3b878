#include "backend/cuda/jit/custom_headers.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/jit/disk_cache.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {

namespace fs = std::filesystem;

namespace {

/// The names in the text's directives. Those of a `#define` count, since a macro may be included.
std::vector<fs::path> names_in_directives(std::string_view text) {
  std::vector<fs::path> names;
  for (size_t start = text.find('#'); start != std::string_view::npos;) {
    size_t end = text.find('\n', start);
    while (end != std::string_view::npos && text[text.find_last_not_of('\r', end - 1)] == '\\')
      end = text.find('\n', end + 1);
    const std::string_view line = text.substr(start, end - start);
    start = text.find('#', end);
    if (line.starts_with("#line")) continue;
    for (size_t open = 0; (open = line.find_first_of("\"<", open)) != std::string_view::npos;) {
      const bool is_quoted = line[open++] == '"';
      const size_t close = line.find(is_quoted ? '"' : '>', open);
      if (close == std::string_view::npos) continue;
      const fs::path name = line.substr(open, close - open);
      // Only the toolkit's folders are searched for a relative name in angle brackets.
      if (is_quoted || name.is_absolute()) names.push_back(name);
      if (is_quoted) open = close + 1;
    }
  }
  return names;
}

}  // namespace

std::string stamp_of_own_headers(std::string_view source) {
  std::string stamp;
  std::set<fs::path> seen;
  std::vector<fs::path> open = names_in_directives(source);
  while (!open.empty()) {
    const fs::path path = std::move(open.back());
    open.pop_back();
    std::error_code error;
    if (!fs::is_regular_file(path, error) || !seen.insert(fs::canonical(path, error)).second)
      continue;
    std::ostringstream contents;
    contents << std::ifstream(path, std::ios::binary).rdbuf();
    stamp += concat(path.native(), ' ', digest_of(contents.view()), '\n');
    for (const fs::path& name : names_in_directives(contents.view())) {
      open.push_back(name);
      open.push_back(path.parent_path() / name);
    }
  }
  return stamp;
}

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
