#pragma once

#include <string>
#include <vector>

namespace mlx_like::cuda {

/// The folders whose `lib` and `include` may hold parts of the toolkit: NVIDIA's pip packages,
/// $CUDA_HOME and /usr/local/cuda.
std::vector<std::string> toolkit_roots();

/// An open shared library. It is never closed: its threads and exit handlers may outlive any user.
class Library {
 public:
  /// Opens one of the toolkit's libraries, such as "libnvrtc.so.13". It takes the first of: a copy
  /// that the process has loaded, NVIDIA's pip packages beside ours, the loader's path, and
  /// `toolkit_roots()`. Throws a DeviceError that says how to install it.
  static Library from_toolkit(const std::string& file);

  /// Opens libcuda.so.1. Throws DeviceError if there is no driver.
  static Library from_driver();

  /// Where it was loaded from.
  const std::string& path() const { return path_; }

  /// Points `function` at the symbol. Throws DeviceError if the library lacks it.
  template <class Function>
  void find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  explicit Library(void* handle);
  void* symbol(const char* name) const;

  void* handle_;
  std::string path_;
};

/// The name of a function's symbol. NVIDIA's headers rename some: cuMemAlloc is cuMemAlloc_v2.
#define MLX_LIKE_SYMBOL(function) MLX_LIKE_QUOTE(function)
#define MLX_LIKE_QUOTE(text) #text

}  // namespace mlx_like::cuda
