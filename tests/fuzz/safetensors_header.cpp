// libFuzzer's target for the safetensors header parser. `./dev fuzz` runs it.
#include "mlx_like/io/safetensors_header.h"

#include "tests/fuzz/checked_reader.h"

using namespace mlx_like;

namespace {

void parse(std::string bytes) {
  const fuzzing::CheckedReader file(std::move(bytes));
  try {
    const safetensors::Header header = safetensors::read_header(file);
    for (const safetensors::Entry& entry : header.entries) {
      file.check_tensor(header.data_start + entry.begin, entry.shape, entry.dtype);
    }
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
  parse(fuzzing::bytes_of(uint64_t{size}) + bytes + std::string(fuzzing::kDataBytes, '\0'));
  return 0;
}
