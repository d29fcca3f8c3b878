#include "backend/cuda/jit/custom_errors.h"

#include <elf.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <sstream>
#include <vector>

#include "mlx_like/base/error.h"

namespace mlx_like::cuda {
namespace {

/// The names that #line directives give to the user's two texts.
constexpr std::string_view kParts[] = {"source", "header"};

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(lines.back().size() + 1, text.size()));
  }
  return lines;
}

struct Origin {
  /// One of kParts, or empty if the line is not the user's.
  std::string_view part;
  size_t line = 0;
};

/// Where a line of PTX comes from: ".loc FILE LINE" precedes it, and ".file FILE PATH" is anywhere.
Origin origin_of(size_t ptx_line, std::string_view ptx) {
  std::map<int, std::string_view> parts;
  int file = 0;
  size_t line = 0;
  size_t number = 0;
  for (const std::string_view text : lines_of(ptx)) {
    std::istringstream words{std::string(text)};
    std::string directive;
    words >> directive;
    if (++number <= ptx_line && directive == ".loc") words >> file >> line;
    if (int index = 0; directive == ".file" && words >> index) {
      for (const std::string_view part : kParts) {
        if (text.ends_with(concat(part, '"'))) parts[index] = part;
      }
    }
  }
  return {parts[file], line};
}

/// "ptxas application ptx input, line 34; error : ..." as NVRTC would have put it, if possible.
std::string traced(std::string_view message, std::string_view source, std::string_view ptx) {
  constexpr std::string_view kPrefix = "ptxas application ptx input, line ";
  size_t ptx_line = 0;
  if (message.starts_with(kPrefix)) {
    std::istringstream(std::string(message.substr(kPrefix.size()))) >> ptx_line;
  }
  if (ptx_line == 0) return std::string(message);

  const Origin origin = origin_of(ptx_line, ptx);
  const size_t start = source.find(concat("#line 1 \"", origin.part, "\"\n"));
  if (origin.part.empty() || start == std::string_view::npos) return std::string(message);
  const std::vector<std::string_view> lines = lines_of(source.substr(start));
  if (origin.line == 0 || origin.line >= lines.size()) return std::string(message);
  return concat(origin.part, '(', origin.line, "):", message.substr(message.find(';') + 1), "\n  ",
                lines[origin.line]);
}

template <class Header>
bool read_header(std::string_view image, Header& header) {
  if (image.size() < sizeof(Header)) return false;
  image.copy(reinterpret_cast<char*>(&header), sizeof(Header));
  return true;
}

bool holds(std::string_view image, uint64_t offset, uint64_t bytes) {
  return offset <= image.size() && bytes <= image.size() - offset;
}

/// A cubin ends with its two tables.
bool is_whole_cubin(std::string_view image) {
  Elf64_Ehdr header;
  return read_header(image, header) &&
         holds(image, header.e_shoff, uint64_t{header.e_shnum} * header.e_shentsize) &&
         holds(image, header.e_phoff, uint64_t{header.e_phnum} * header.e_phentsize);
}

bool is_whole_fatbin(std::string_view image) {
  struct {
    uint32_t magic;
    uint16_t version;
    uint16_t header_bytes;
    uint64_t payload_bytes;
  } header;
  return read_header(image, header) && holds(image, header.header_bytes, header.payload_bytes);
}

}  // namespace

std::string explain_log(std::string_view log, std::string_view source, std::string_view ptx) {
  std::string text;
  bool quotes_user = false;
  for (const std::string_view message : lines_of(log)) {
    const std::string line = traced(message, source, ptx);
    for (const std::string_view part : kParts) {
      quotes_user |= line.starts_with(concat(part, '(')) && line.find("error") != std::string::npos;
    }
    text += line + '\n';
  }
  return quotes_user ? text : concat(text, "The whole source is:\n", source);
}

void check_image(std::string_view image) {
  constexpr std::string_view kOp = "precompiled_cuda_kernel";
  const bool is_cubin = image.starts_with(ELFMAG);
  if (is_cubin || image.starts_with("\x50\xED\x55\xBA")) {
    if (is_cubin ? is_whole_cubin(image) : is_whole_fatbin(image)) return;
    fail(kOp, "`compiled_source` is a ", is_cubin ? "cubin" : "fatbin", " that is cut short, at ",
         image.size(), " bytes.");
  }
  if (image.find(".version") == std::string_view::npos) {
    fail(kOp, "`compiled_source` is not a cubin, a fatbin or PTX. For CUDA C++, use cuda_kernel.");
  }
}

}  // namespace mlx_like::cuda
