// The temporary names of files that are being saved, and the removal of those whose saver has died.
#pragma once

#include <string>

namespace mlx_like::leftovers {

/// A path in the folder, which ends with a slash, that this process has not been given before.
std::string temporary_path(const std::string& folder);

/// Marks a new file as one in use, for as long as it is open. Then it removes the temporary files
/// in its folder that have no such mark and have not been written for a while.
void claim_and_sweep(int file, const std::string& folder);

}  // namespace mlx_like::leftovers
