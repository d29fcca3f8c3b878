#pragma once

#include <string>

#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// Whether it is a str or an `os.PathLike`.
bool is_path(nb::handle object);

/// The path's bytes, as the file system has them.
std::string path_from(Argument file);

}  // namespace mlx_like::python
