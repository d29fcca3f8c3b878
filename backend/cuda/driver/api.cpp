#include "backend/cuda/driver/api.h"

#include <string>

#include "backend/cuda/driver/library.h"
#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

// Any driver of the toolkit's major version runs its code.
constexpr int kOldestDriver = CUDA_VERSION / 1000 * 1000;

std::string describe(const Driver& api, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (api.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      api.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return concat("error ", static_cast<int>(result));
  }
  return concat(name, " (", meaning, ")");
}

int version_of(const Library& library) {
  decltype(&cuDriverGetVersion) get_version = nullptr;
  library.find("cuDriverGetVersion", get_version);
  int version = 0;
  if (get_version(&version) != CUDA_SUCCESS) {
    fail<DeviceError>("cuda", library.path(), " is not a working driver. Install NVIDIA's driver.");
  }
  return version;
}

Driver open_driver() {
  const Library library = Library::from_driver();
  Driver api;
  // The version comes first, since an old driver lacks some of the symbols.
  api.version = version_of(library);
  if (api.version < kOldestDriver) {
    fail<DeviceError>("cuda", "The NVIDIA driver is too old: it supports CUDA ",
                      version_to_string(api.version), ", and ", version_to_string(kOldestDriver),
                      " is needed. Update the driver.");
  }
#define MLX_LIKE_FIND(function) library.find(MLX_LIKE_SYMBOL(function), api.function);
  MLX_LIKE_DRIVER_FUNCTIONS(MLX_LIKE_FIND)
#undef MLX_LIKE_FIND

  const CUresult result = api.cuInit(0);
  if (result == CUDA_ERROR_NO_DEVICE) {
    fail<DeviceError>("cuda", "The NVIDIA driver finds no device. Check nvidia-smi and ",
                      "CUDA_VISIBLE_DEVICES.");
  }
  if (result != CUDA_SUCCESS) {
    fail<DeviceError>("cuda", "The NVIDIA driver did not start: ", describe(api, result), ".");
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

std::string version_to_string(int version) {
  return concat(version / 1000, '.', version % 1000 / 10);
}

void throw_driver_error(CUresult result, std::string_view call) {
  fail<DeviceError>("cuda", call, " failed: ", describe(driver(), result), ".");
}

}  // namespace mlx_like::cuda
