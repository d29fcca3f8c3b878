// NumPy's formats: npy for one array, and npz, a zip archive of those.
//
// Loads check the headers at once, and read the elements when they are needed. They run on streams
// of their own, so of `s` only the device counts: it is where the arrays will lie. A file that
// cannot be read or written is a std::runtime_error, and a malformed one a std::invalid_argument.
//
// A save to a path is atomic, and adds the format's extension unless the path ends with it.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "mlx_like/array/array.h"
#include "mlx_like/io/bytes.h"

namespace mlx_like {

/// The array of an npy file.
array load(const std::string& path, StreamOrDevice s = {});
array load(const std::shared_ptr<const Reader>& file, StreamOrDevice s = {});

/// Computes the array, and writes it as npy.
void save(const std::string& path, const array& a);
void save(Writer& file, const array& a);

/// In the archive's order.
using NamedArrays = std::vector<std::pair<std::string, array>>;

/// The arrays of an npz file, compressed or not. Members of a dtype that arrays lack are left out.
NamedArrays load_npz(const std::string& path, StreamOrDevice s = {});
NamedArrays load_npz(const std::shared_ptr<const Reader>& file, StreamOrDevice s = {});

/// All that an npz file holds.
struct NpzContents {
  NamedArrays arrays;
  /// The name of each member that `load_npz` leaves out, and the reason.
  std::vector<std::pair<std::string, std::string>> refused;
};

/// Like `load_npz`, it throws if there are members but none of them is an array.
NpzContents read_npz(const std::shared_ptr<const Reader>& file, StreamOrDevice s = {});

/// Computes the arrays, and writes them as npz.
void savez(const std::string& path, const NamedArrays& arrays, bool compressed = false);
void savez(Writer& file, const NamedArrays& arrays, bool compressed = false);

}  // namespace mlx_like
