// Between a dict and the metadata of a GGUF file.
#pragma once

#include "mlx_like/io/gguf.h"
#include "python/src/binding/argument.h"

namespace mlx_like::python {

/// In the order of the keys.
nb::dict gguf_metadata_to_python(const GGUFLoad::second_type& metadata);

/// None stands for an empty dict.
GGUFLoad::second_type gguf_metadata_from(Argument given);

}  // namespace mlx_like::python
