// A plugin that was built for an earlier interface.
#include <mlx_like/runtime/backend.h>

#include <stdexcept>

int mlx_like_interface_version() { return mlx_like::kBackendInterfaceVersion - 1; }

mlx_like::Backend* mlx_like_open_backend() { throw std::logic_error("It must not be opened."); }
