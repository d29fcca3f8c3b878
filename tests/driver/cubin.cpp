#include "tests/driver/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace mlx_like::stand_in {
namespace {

// The sections .nv.info and .nv.info.KERNEL are lists of records: a format, an attribute and 16
// bits, which in one format are the length of what follows.
constexpr uint8_t kFormatWithLength = 4;
enum Attribute : uint8_t {
  max_threads = 0x05,
  frame_size = 0x11,
  parameter = 0x17,
  registers = 0x2f,
  cluster = 0x3d
};

template <class T>
T read(std::string_view bytes, size_t offset) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

/// A section that is missing has the size 0.
Elf64_Shdr section_of(std::string_view cubin, const std::string& name) {
  const auto header = read<Elf64_Ehdr>(cubin, 0);
  const auto section = [&](size_t index) {
    return read<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
  };
  for (size_t i = 0; i < header.e_shnum; ++i) {
    if (name == &cubin[section(header.e_shstrndx).sh_offset + section(i).sh_name])
      return section(i);
  }
  return {};
}

void add_records(std::string_view cubin, const Elf64_Shdr& section, KernelFacts& facts) {
  for (auto rest = cubin.substr(section.sh_offset, section.sh_size); !rest.empty();) {
    const size_t length = rest[0] == kFormatWithLength ? read<uint16_t>(rest, 2) : 0;
    const auto word = [&](size_t index) { return read<uint32_t>(rest, 4 + 4 * index); };
    if (rest[1] == registers)
      facts.registers = std::max(facts.registers, static_cast<int>(word(1)));
    if (rest[1] == frame_size) facts.local_bytes = std::max(facts.local_bytes, word(1));
    if (rest[1] == max_threads) facts.max_threads = word(0) * word(1) * word(2);
    if (rest[1] == cluster) facts.blocks_in_cluster = word(0) * word(1) * word(2);
    if (rest[1] == parameter) {
      const size_t ordinal = word(1) & 0xFFFF;
      facts.parameter_bytes.resize(std::max(facts.parameter_bytes.size(), ordinal + 1));
      facts.parameter_bytes[ordinal] = word(2) >> 18;
    }
    rest.remove_prefix(4 + length);
  }
}

}  // namespace

size_t size_of_cubin(const void* image) {
  if (std::memcmp(image, ELFMAG, SELFMAG) != 0) return 0;
  const auto& header = *static_cast<const Elf64_Ehdr*>(image);
  return std::max(header.e_shoff + size_t{header.e_shnum} * header.e_shentsize,
                  header.e_phoff + size_t{header.e_phnum} * header.e_phentsize);
}

KernelFacts facts_of(std::string_view cubin, std::string_view kernel) {
  const std::string name(kernel);
  // The stand-in for NVRTC says nothing. A kernel that waits and signals has those four words
  // first.
  if (read<Elf64_Ehdr>(cubin, 0).e_shnum == 0) return {.parameter_bytes = {32}};
  KernelFacts facts;
  add_records(cubin, section_of(cubin, ".nv.info"), facts);
  add_records(cubin, section_of(cubin, ".nv.info." + name), facts);
  facts.shared_bytes = section_of(cubin, ".nv.shared." + name).sh_size;
  return facts;
}

}  // namespace mlx_like::stand_in
