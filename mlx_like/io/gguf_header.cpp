#include "mlx_like/io/gguf_header.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string_view>
#include <unordered_set>

#include "mlx_like/base/error.h"

namespace mlx_like::gguf {
namespace {

constexpr std::string_view kMagic = "GGUF";
constexpr uint32_t kVersion = 3;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr uint64_t kMaxNames = uint64_t{1} << 20;
constexpr uint32_t kUsualAlignment = 32;
constexpr uint32_t kMaxAlignment = uint32_t{1} << 20;

/// The types of values, by their numbers.
constexpr std::optional<Dtype> kValueTypes[] = {
    uint8, int8, uint16, int16, uint32, int32, float32, bool_, {}, {}, uint64, int64, float64};
constexpr uint32_t kString = 8;
constexpr uint32_t kList = 9;

/// Reads a header from front to back. No count in it causes an allocation that the file's own bytes
/// do not back.
class Parser {
 public:
  explicit Parser(const Reader& file) : file_(file) {}

  Header header() {
    if (bytes(kMagic.size()) != kMagic) refuse("it does not begin with \"GGUF\"");
    const auto version = number<uint32_t>();
    if (version != 0 && version % (1U << 24) == 0) refuse("it is big-endian");
    if (version != 2 && version != kVersion) refuse("its version is ", version, ", not 2 or 3");
    const uint64_t tensors = count_of("tensors");
    const uint64_t keys = count_of("keys");

    Header header;
    for (uint64_t i = 0; i < keys; ++i) {
      const std::string key = text();
      if (!header.metadata.emplace(key, value(key)).second) refuse("'", key, "' is repeated");
    }
    std::unordered_set<std::string> names;
    for (uint64_t i = 0; i < tensors; ++i) {
      const std::string& name = header.entries.emplace_back(entry()).name;
      if (!names.insert(name).second) refuse("the tensor '", name, "' is repeated");
    }
    locate_data(header);
    return header;
  }

 private:
  static constexpr uint64_t kReadAhead = uint64_t{1} << 16;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail("load", "'", file_.name(), "' is not a GGUF file that can be read: ", cause..., ".");
  }

  void check_room(uint64_t count, uint64_t each) const {
    if (count > (file_.size() - position_) / each) refuse("it ends within its header");
    if (count > (kMaxHeaderBytes - position_) / each) {
      refuse("its header has more than ", kMaxHeaderBytes, " bytes");
    }
  }

  /// Valid until the next call.
  std::string_view bytes(uint64_t count) {
    check_room(count, 1);
    if (position_ + count > window_start_ + window_.size()) {
      window_start_ = position_;
      window_.resize(std::min(std::max(count, kReadAhead), file_.size() - position_));
      file_.read(position_, window_.data(), window_.size());
    }
    position_ += count;
    return std::string_view(window_).substr(position_ - count - window_start_, count);
  }

  template <class Number>
  Number number() {
    Number result;
    bytes(sizeof result).copy(reinterpret_cast<char*>(&result), sizeof result);
    return result;
  }

  std::string text() { return std::string(bytes(number<uint64_t>())); }

  uint64_t count_of(std::string_view what) {
    const auto count = number<uint64_t>();
    if (count > kMaxNames) refuse("it claims ", count, " ", what, ", and the limit is ", kMaxNames);
    return count;
  }

  Value value(const std::string& key) {
    auto type = number<uint32_t>();
    Value result{.is_list = type == kList};
    if (result.is_list) type = number<uint32_t>();
    if (type == kList) refuse("'", key, "' is a list of lists");
    if (type >= std::size(kValueTypes)) refuse("'", key, "' has the unknown type ", type);
    const uint64_t count = result.is_list ? number<uint64_t>() : 1;
    result.dtype = kValueTypes[type];
    if (!result.dtype) {
      check_room(count, sizeof(uint64_t));
      for (uint64_t i = 0; i < count; ++i) result.strings.push_back(text());
      return result;
    }
    check_room(count, size_of(*result.dtype));
    result.numbers = bytes(count * size_of(*result.dtype));
    if (result.dtype == bool_) {
      for (char& byte : result.numbers) byte = byte != 0 ? 1 : 0;
    }
    return result;
  }

  Shape shape(const std::string& name) {
    const auto rank = number<uint32_t>();
    if (rank > kMaxRank) refuse("'", name, "' has ", rank, " axes, and the limit is ", kMaxRank);
    Shape extents(rank, 0);
    uint64_t room = kMaxElements;
    for (uint32_t axis = rank; axis-- > 0;) {
      const auto extent = number<uint64_t>();
      if (extent > room) refuse("'", name, "' has more than 2^56 elements");
      room /= std::max<uint64_t>(extent, 1);
      extents[axis] = static_cast<int64_t>(extent);
    }
    return extents;
  }

  Entry entry() {
    const std::string name = text();
    const Shape extents = shape(name);
    const auto type_number = number<uint32_t>();
    const TensorType* type = type_numbered(type_number);
    if (type == nullptr) refuse("'", name, "' has the unknown type ", type_number);
    if (type->block_elements == 0) {
      refuse("'", name, "' is in ", type->name,
             ", which is not supported. Choose a file in a K-quant, Q4_0, Q8_0 or F16");
    }
    if ((extents.empty() ? 1 : extents.back()) % type->block_elements != 0) {
      refuse("the rows of '", name, "', of shape ", extents, ", are not whole blocks of ",
             type->name);
    }
    return {name, type, extents, number<uint64_t>()};
  }

  void locate_data(Header& header) const {
    const std::optional<uint64_t> alignment = alignment_of(header);
    if (!alignment) refuse("general.alignment is not a uint32 power of two up to 2^20");
    // A file with no data may lack the padding before it.
    header.data_start =
        std::min((position_ + *alignment - 1) / *alignment * *alignment, file_.size());
    const uint64_t size = file_.size() - header.data_start;
    std::ranges::sort(header.entries, {},
                      [](const Entry& entry) { return std::pair(entry.offset, entry.bytes()); });
    uint64_t end = 0;
    for (const Entry& entry : header.entries) {
      if (entry.offset > size || entry.bytes() > size - entry.offset) {
        refuse("it ends before the tensor '", entry.name, "' does");
      }
      if (entry.offset < end) refuse("the tensor '", entry.name, "' overlaps another");
      end = entry.offset + entry.bytes();
    }
  }

  const Reader& file_;
  uint64_t position_ = 0;
  uint64_t window_start_ = 0;
  std::string window_;
};

template <class Number>
void append(std::string& to, Number number) {
  to.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_text(std::string& to, const std::string& text) {
  append<uint64_t>(to, text.size());
  to += text;
}

void append_value(std::string& to, const Value& value) {
  if (value.is_list) append(to, kList);
  append<uint32_t>(
      to, value.dtype ? std::ranges::find(kValueTypes, value.dtype) - kValueTypes : kString);
  if (value.is_list) {
    append<uint64_t>(
        to, value.dtype ? value.numbers.size() / size_of(*value.dtype) : value.strings.size());
  }
  to += value.numbers;
  for (const std::string& text : value.strings) append_text(to, text);
}

}  // namespace

Header read_header(const Reader& file) { return Parser(file).header(); }

std::optional<uint64_t> alignment_of(const Header& header) {
  const auto found = header.metadata.find("general.alignment");
  if (found == header.metadata.end()) return kUsualAlignment;
  const Value& value = found->second;
  if (value.is_list || value.dtype != uint32) return std::nullopt;
  uint32_t alignment = 0;
  std::memcpy(&alignment, value.numbers.data(), sizeof alignment);
  if (!std::has_single_bit(alignment) || alignment > kMaxAlignment) return std::nullopt;
  return alignment;
}

std::string bytes_of(const Header& header) {
  std::string bytes(kMagic);
  append(bytes, kVersion);
  append<uint64_t>(bytes, header.entries.size());
  append<uint64_t>(bytes, header.metadata.size());
  for (const auto& [key, value] : header.metadata) {
    append_text(bytes, key);
    append_value(bytes, value);
  }
  for (const Entry& entry : header.entries) {
    append_text(bytes, entry.name);
    append<uint32_t>(bytes, entry.shape.size());
    for (size_t axis = entry.shape.size(); axis-- > 0;) append(bytes, entry.shape[axis]);
    append(bytes, entry.type->number);
    append(bytes, entry.offset);
  }
  return bytes;
}

}  // namespace mlx_like::gguf
