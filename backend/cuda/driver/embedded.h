#pragma once

#include <span>
#include <string_view>

namespace mlx_like::cuda {

/// A file that `embed_files` (cmake/Embed.cmake) has compiled into the plugin.
struct EmbeddedFile {
  /// From the project's root, as an #include names it.
  const char* path;
  /// Aligned to 16 bytes, and followed by a zero.
  std::string_view contents;
};

}  // namespace mlx_like::cuda
