// Arrays belong to no device. These are for the few who must know, or decide, where one lies.
#pragma once

#include <vector>

#include "mlx_like/array/array.h"

namespace mlx_like {

/// The device that computes the array, or else holds the elements that it was given. Unlike
/// `home_device`, it schedules nothing.
Device device_of(const array& x);

/// The same value with `device` as its `device_of`. A stream must be one of that device.
array to_device(const array& x, Device device, StreamOrDevice s = {});

/// Keeps the array's elements from being spilled, or with `keep` false lets them go again. It
/// queues the array's work, and its upload if it is on the host and the default device is a GPU.
/// An update in place inherits the choice, and a newly computed array does not.
void keep_on_gpu(const array& x, bool keep = true);

/// The bytes of the buffers in which these arrays were made, each counted once. A view counts as
/// all that it keeps alive. It throws for an array that nothing has evaluated.
size_t get_array_buffer_size(const std::vector<array>& arrays);

}  // namespace mlx_like
