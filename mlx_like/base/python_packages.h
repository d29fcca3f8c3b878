// Where pip has put the libraries that the backends open: OpenBLAS, and NVIDIA's.
#pragma once

#include <string>
#include <vector>

namespace mlx_like {

/// The folders that may be the site-packages in which this library is installed, and then the rest
/// of Python's search path, where pip finds what it need not install.
std::vector<std::string> package_folders();

/// The Python module calls this as it loads, before any other thread can use the library.
void set_python_path(std::vector<std::string> folders);

}  // namespace mlx_like
