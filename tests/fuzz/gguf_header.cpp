// libFuzzer's target for the GGUF header parser and its blocks. `./dev fuzz` runs it.
#include "mlx_like/io/gguf_header.h"

#include "tests/fuzz/checked_reader.h"

using namespace mlx_like;

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const fuzzing::CheckedReader file(std::string(data, data + size));
  try {
    const gguf::Header header = gguf::read_header(file);
    for (const gguf::Entry& entry : header.entries) {
      check_shape("fuzz", entry.shape);
      const uint64_t start = header.data_start + entry.offset;
      file.check_tensor(start, {static_cast<int64_t>(entry.bytes())}, uint8);
      if (entry.type->is_plain() || entry.bytes() == 0) continue;
      std::vector<uint8_t> block(entry.type->block_bytes);
      std::vector<uint16_t> values(entry.type->block_elements);
      file.read(start, block.data(), block.size());
      entry.type->decode(block.data(), values.data());
    }
  } catch (const std::invalid_argument& refusal) {
    file.check_refusal(refusal);
  }
  return 0;
}
