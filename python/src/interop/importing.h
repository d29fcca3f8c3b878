// Arrays of other frameworks, taken through DLPack or the CUDA array interface.
#pragma once

#include <optional>

#include "mlx_like/interop/exchange.h"
#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// Whether it speaks either protocol.
bool is_importable(nb::handle object);

/// What `mx.asarray` makes of an importable object. Nothing for any other, and for elements on the
/// host that are better copied through the buffer protocol or `__array__`.
std::optional<array> import_array(Argument argument, std::optional<Dtype> dtype,
                                  std::optional<bool> copy);

/// An importable object's memory, in a GPU's reach, with no stream ordered after its producer.
Tensor device_memory_of(Argument argument);

}  // namespace mlx_like::python
