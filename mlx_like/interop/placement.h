// Arrays belong to no device, but libraries that follow the array API standard ask for one.
#pragma once

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The device that computes the array, or else holds the elements that it was given. Unlike
/// `home_device`, it schedules nothing.
Device device_of(const array& x);

/// The same value with `device` as its `device_of`. A stream must be one of that device.
array to_device(const array& x, Device device, StreamOrDevice s = {});

}  // namespace mlx_like
