// Files by path. A failure of the file system is a std::runtime_error that names the file.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "mlx_like/io/bytes.h"

namespace mlx_like {

/// A regular file as it is now, whatever later happens to its path. If it is written in place and
/// the system gives no notice of that (lease.h), reads throw.
std::shared_ptr<const Reader> open_file(const std::string& path);

/// Has `write` fill a new file beside the path's target, and then renames it over that. The path
/// gains the extension unless it ends with it. A failure leaves everything as it was.
void replace_file(std::string_view op, std::string path, std::string_view extension,
                  const std::function<void(Writer&)>& write);

}  // namespace mlx_like
