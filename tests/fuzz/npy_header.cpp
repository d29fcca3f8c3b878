// libFuzzer's target for the npy header parser. `./dev fuzz` runs it.
#include "mlx_like/io/npy_header.h"

#include "tests/fuzz/checked_reader.h"

using namespace mlx_like;

namespace {

void parse(std::string bytes) {
  const fuzzing::CheckedReader file(std::move(bytes));
  try {
    const npy::Header header = npy::read_header(file);
    file.check_tensor(header.data_start, header.shape, header.dtype);
  } catch (const std::invalid_argument& refusal) {
    file.check_refusal(refusal);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  parse(bytes);
  // A mutation seldom mends the length in front of the text, so here it is always right.
  parse(std::string("\x93NUMPY\2\0", 8) + fuzzing::bytes_of(static_cast<uint32_t>(size)) + bytes +
        std::string(fuzzing::kDataBytes, '\0'));
  return 0;
}
