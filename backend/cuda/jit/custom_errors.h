// Says what is wrong with a user's code, in the user's terms.
#pragma once

#include <string>
#include <string_view>

namespace mlx_like::cuda {

/// The compiler's log, made to quote the user's lines. NVRTC does so itself, but its assembler
/// names only lines of the PTX, which must have line information. If no line of the user's is to
/// blame, the whole source follows.
std::string explain_log(std::string_view log, std::string_view source, std::string_view ptx);

/// Throws unless the bytes are PTX, or a whole cubin or fatbin. The driver takes no length, and
/// would read past the end of one that is cut short.
void check_image(std::string_view image);

}  // namespace mlx_like::cuda
