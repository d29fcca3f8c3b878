#include "mlx_like/io/npy_header.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>

#include "mlx_like/base/error.h"

namespace mlx_like::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// As in NumPy. The longest shape takes less than a tenth of it.
constexpr uint32_t kMaxHeaderBytes = 10'000;
constexpr size_t kDataAlignment = 64;

/// In the order of Dtype. NumPy has no bfloat16, and saves that of ml_dtypes as two opaque bytes.
constexpr std::string_view kCodes[kDtypeCount] = {"b1", "u1", "u2", "u4", "u8", "i1", "i2",
                                                  "i4", "i8", "f2", "V2", "f4", "f8", "c8"};

template <class... Parts>
[[noreturn]] void refuse(const Reader& file, const Parts&... cause) {
  fail("load", "'", file.name(), "' is not a valid npy file: ", cause..., ".");
}

/// Reads the Python literal of a dict with the format's three keys.
class Parser {
 public:
  Parser(const Reader& file, std::string_view text) : file_(file), text_(text) {}

  Header parse() {
    std::set<std::string_view> keys;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = quoted();
      if (!keys.insert(key).second) refuse(file_, "the key '", key, "' appears twice");
      expect(":");
      read_value_of(key);
      if (accept(",")) continue;
      expect("}");
      break;
    }
    skip_space();
    if (at_ != text_.size()) refuse_syntax("its end");
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) refuse(file_, "its header has no '", key, "'");
    }
    return header_;
  }

 private:
  void read_value_of(std::string_view key) {
    if (key == "descr") {
      read_dtype();
    } else if (key == "shape") {
      read_shape();
    } else if (key == "fortran_order") {
      header_.is_column_major = accept("True");
      if (!header_.is_column_major && !accept("False")) refuse_syntax("True or False");
    } else {
      refuse(file_, "its header has the unknown key '", key, "'");
    }
  }

  void read_dtype() {
    if (accept("[")) {
      fail<UnsupportedDtype>("load", "'", file_.name(),
                             "' holds records. Save each field by itself.");
    }
    const std::string_view given = quoted();
    const std::string_view code = given.substr(given.find_first_of("<>|=") == 0 ? 1 : 0);
    const auto* found = std::ranges::find(kCodes, code);
    if (found == std::end(kCodes)) {
      fail<UnsupportedDtype>("load", "'", file_.name(), "' has the unsupported dtype '", given, "'",
                             code.starts_with('O') ? ", which is a pickle of Python objects" : "",
                             ". Convert it with NumPy's astype.");
    }
    header_.dtype = static_cast<Dtype>(found - kCodes);
    header_.is_big_endian = given.starts_with('>');
  }

  void read_shape() {
    expect("(");
    int64_t bound = 1;
    while (!accept(")")) {
      uint64_t extent = 0;
      const char* first = text_.data() + at_;
      const auto [last, error] = std::from_chars(first, text_.data() + text_.size(), extent);
      if (last == first) refuse_syntax("a non-negative integer");
      if (error != std::errc{} ||
          __builtin_mul_overflow(bound, std::max<uint64_t>(extent, 1), &bound) ||
          bound > kMaxElements) {
        refuse(file_, "the extent ", std::string_view(first, last),
               " gives it more than 2^56 elements");
      }
      if (header_.shape.size() == kMaxRank) refuse(file_, "it has more than ", kMaxRank, " axes");
      header_.shape.push_back(static_cast<int64_t>(extent));
      at_ += last - first;
      accept("L");  // Python 2 wrote this after a long.
      if (accept(",")) continue;
      expect(")");
      break;
    }
  }

  std::string_view quoted() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const size_t end = text_.find(quote, at_);
    if (quote == '\0' || end == std::string_view::npos) refuse_syntax("a string");
    const std::string_view contents = text_.substr(at_, end - at_);
    at_ = end + 1;
    return contents;
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool accept(std::string_view token) {
    skip_space();
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_syntax(concat('\'', token, '\''));
  }

  [[noreturn]] void refuse_syntax(std::string_view expected) const {
    refuse(file_, "its header should have ", expected, " at byte ", at_);
  }

  const Reader& file_;
  std::string_view text_;
  size_t at_ = 0;
  Header header_;
};

}  // namespace

Header read_header(const Reader& file) {
  // The magic string, the version, and a length of two or four bytes.
  char start[kMagic.size() + 2 + 4];
  if (file.size() < sizeof start) refuse(file, "it has only ", file.size(), " bytes");
  file.read(0, start, sizeof start);
  const std::string_view preamble(start, sizeof start);
  if (!preamble.starts_with(kMagic)) refuse(file, "it does not start with \\x93NUMPY");
  const int major = static_cast<uint8_t>(start[kMagic.size()]);
  if (major < 1 || major > 3) refuse(file, "its version is ", major, ", and not 1, 2 or 3");

  uint32_t length = 0;
  const size_t length_start = kMagic.size() + 2;
  const size_t text_start = length_start + preamble.copy(reinterpret_cast<char*>(&length),
                                                         major == 1 ? 2 : 4, length_start);
  if (length > kMaxHeaderBytes) {
    refuse(file, "its header claims ", length, " bytes, and the limit is ", kMaxHeaderBytes);
  }
  if (length > file.size() - text_start) {
    refuse(file, "its header claims ", length, " bytes, but the file has ", file.size());
  }
  std::string text(length, '\0');
  file.read(text_start, text.data(), length);

  Header header = Parser(file, text).parse();
  header.data_start = text_start + length;
  const uint64_t bytes = element_count(header.shape) * size_of(header.dtype);
  if (bytes > file.size() - header.data_start) {
    refuse(file, header.dtype, " of shape ", header.shape, " needs ", bytes, " bytes, but ",
           file.size() - header.data_start, " follow the header");
  }
  return header;
}

std::string header_for(Dtype dtype, const Shape& shape) {
  std::string text =
      concat("{'descr': '", size_of(dtype) == 1 ? '|' : '<', kCodes[static_cast<int>(dtype)],
             "', 'fortran_order': False, 'shape': ", shape, ", }");
  const size_t used = kMagic.size() + 2 + 2 + text.size() + 1;
  text.append((kDataAlignment - used % kDataAlignment) % kDataAlignment, ' ') += '\n';
  return concat(kMagic, '\1', '\0', static_cast<char>(text.size() & 0xFF),
                static_cast<char>(text.size() >> 8), text);
}

}  // namespace mlx_like::npy
