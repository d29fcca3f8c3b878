#include "mlx_like/io/safetensors_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_set>

#include "mlx_like/base/error.h"

namespace mlx_like::safetensors {
namespace {

using Json = nlohmann::json;

constexpr uint64_t kMaxHeaderBytes = 100'000'000;
/// The header, an entry in it, and that entry's shape.
constexpr size_t kMaxDepth = 3;

constexpr std::pair<std::string_view, Dtype> kDtypes[] = {
    {"BOOL", bool_},    {"U8", uint8},          {"U16", uint16},    {"U32", uint32},
    {"U64", uint64},    {"I8", int8},           {"I16", int16},     {"I32", int32},
    {"I64", int64},     {"F16", float16},       {"BF16", bfloat16}, {"F32", float32},
    {"F64", float64},   {"C64", complex64},     {"F8_E4M3", uint8}, {"F8_E4M3FNUZ", uint8},
    {"F8_E5M2", uint8}, {"F8_E5M2FNUZ", uint8}, {"F8_E8M0", uint8}};

/// The formats whose elements are narrower than a byte, with their bits.
constexpr std::pair<std::string_view, int64_t> kPackedFormats[] = {
    {"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}};

template <class... Parts>
[[noreturn]] void refuse(const Reader& file, const Parts&... cause) {
  fail("load", "'", file.name(), "' is not a valid safetensors file: ", cause..., ".");
}

/// A pass ahead of the real parse. It refuses what a parsed tree would hide (a repeated key) or
/// would spend much memory on (deep nesting and long lists).
class Screen final : public Json::json_sax_t {
 public:
  explicit Screen(const Reader& file) : file_(file) {}

  bool null() override { return count_value(); }
  bool boolean(bool /*value*/) override { return count_value(); }
  bool number_integer(number_integer_t /*value*/) override { return count_value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count_value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return count_value();
  }
  bool string(string_t& /*value*/) override { return count_value(); }
  bool binary(binary_t& /*value*/) override { return count_value(); }
  bool start_object(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    if (!levels_.back().keys.insert(name).second)
      refuse(file_, "the key '", name, "' appears twice");
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    refuse(file_, "its header is not valid UTF-8 JSON, at byte ", position);
  }

 private:
  struct Level {
    std::unordered_set<std::string> keys;
    int values = 0;
  };

  bool count_value() {
    const bool in_list = !levels_.empty() && levels_.back().keys.empty();
    if (in_list && ++levels_.back().values > kMaxRank) {
      refuse(file_, "a list in its header has more than ", kMaxRank, " items");
    }
    return true;
  }

  bool open() {
    if (levels_.size() == kMaxDepth)
      refuse(file_, "its header nests more than ", kMaxDepth, " deep");
    count_value();
    levels_.emplace_back();
    return true;
  }

  bool close() {
    levels_.pop_back();
    return true;
  }

  const Reader& file_;
  std::vector<Level> levels_;
};

std::string read_text(const Reader& file) {
  uint64_t length = 0;
  if (file.size() < sizeof length) refuse(file, "it has only ", file.size(), " bytes");
  file.read(0, &length, sizeof length);
  if (length > kMaxHeaderBytes) {
    refuse(file, "its header claims ", length, " bytes, and the limit is ", kMaxHeaderBytes);
  }
  if (length > file.size() - sizeof length) {
    refuse(file, "its header claims ", length, " bytes, but the file has ", file.size());
  }
  std::string text(length, '\0');
  file.read(sizeof length, text.data(), length);
  if (!text.starts_with('{')) refuse(file, "its header does not start with '{'");
  // The parser would take one for the end, and ignore what follows.
  if (text.find('\0') != std::string::npos) refuse(file, "its header contains a null byte");
  return text;
}

struct Format {
  Dtype dtype;
  /// Of an element, if several share a byte.
  std::optional<int64_t> packed_bits = {};
};

Format format_in(const Reader& file, const std::string& name, const Json& fields) {
  const auto field = fields.find("dtype");
  if (field == fields.end() || !field->is_string())
    refuse(file, "tensor '", name, "' has no dtype");
  const auto& given = field->get_ref<const std::string&>();
  for (const auto& [code, dtype] : kDtypes) {
    if (code == given) return {dtype};
  }
  for (const auto& [code, bits] : kPackedFormats) {
    if (code == given) return {uint8, bits};
  }
  refuse(file, "tensor '", name, "' has the unsupported dtype '", given, "'");
}

/// Rows stay rows if each fills whole bytes.
Shape shape_in_bytes(const Reader& file, const std::string& name, Shape shape, int64_t bits) {
  if (shape.empty() || shape.back() * bits % 8 != 0) shape = {element_count(shape)};
  if (shape.back() * bits % 8 != 0) {
    refuse(file, "the ", shape.back(), " elements of tensor '", name, "', of ", bits,
           " bits each, do not fill whole bytes");
  }
  shape.back() = shape.back() * bits / 8;
  return shape;
}

std::vector<uint64_t> numbers_in(const Reader& file, const std::string& name, const Json& fields,
                                 const char* key) {
  const auto field = fields.find(key);
  const auto is_count = [](const Json& item) { return item.is_number_unsigned(); };
  if (field == fields.end() || !field->is_array() ||
      !std::all_of(field->begin(), field->end(), is_count)) {
    refuse(file, "the ", key, " of tensor '", name, "' must be a list of non-negative integers");
  }
  return field->get<std::vector<uint64_t>>();
}

Entry entry_of(const Reader& file, const std::string& name, const Json& fields) {
  if (!fields.is_object()) refuse(file, "tensor '", name, "' is not described by an object");
  const auto [dtype, packed_bits] = format_in(file, name, fields);

  Shape shape;
  uint64_t bound = 1;
  for (const uint64_t extent : numbers_in(file, name, fields, "shape")) {
    if (__builtin_mul_overflow(bound, std::max<uint64_t>(extent, 1), &bound) ||
        bound > kMaxElements) {
      refuse(file, "the extent ", extent, " gives tensor '", name, "' more than 2^56 elements");
    }
    shape.push_back(static_cast<int64_t>(extent));
  }
  if (packed_bits) shape = shape_in_bytes(file, name, shape, *packed_bits);

  const std::vector<uint64_t> offsets = numbers_in(file, name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse(file, "the data_offsets ", fields.at("data_offsets").dump(), " of tensor '", name,
           "' must be a beginning and an end");
  }
  const uint64_t bytes = element_count(shape) * size_of(dtype);
  if (offsets[1] - offsets[0] != bytes) {
    refuse(file, "tensor '", name, "', ", dtype, " of shape ", shape, ", needs ", bytes,
           " bytes but is given ", offsets[1] - offsets[0]);
  }
  return {name, dtype, shape, offsets[0], offsets[1]};
}

std::unordered_map<std::string, std::string> metadata_of(const Reader& file, const Json& fields) {
  if (fields.is_null()) return {};
  const auto is_text = [](const Json& value) { return value.is_string(); };
  if (!fields.is_object() || !std::all_of(fields.begin(), fields.end(), is_text)) {
    refuse(file, "its __metadata__ must map strings to strings");
  }
  return fields.get<std::unordered_map<std::string, std::string>>();
}

void check_coverage(const Reader& file, const Header& header) {
  uint64_t covered = 0;
  for (const Entry& entry : header.entries) {
    if (entry.begin != covered) {
      refuse(file, "tensor '", entry.name, "' starts at ", entry.begin, ", which ",
             entry.begin < covered ? "overlaps" : "leaves a gap after", " the data up to ",
             covered);
    }
    covered = entry.end;
  }
  const uint64_t available = file.size() - header.data_start;
  if (covered != available)
    refuse(file, "its tensors take ", covered, " bytes, but ", available, " follow the header");
}

}  // namespace

Header read_header(const Reader& file) {
  const std::string text = read_text(file);
  Screen screen(file);
  Json::sax_parse(text, &screen);
  const Json root = Json::parse(text);

  Header header;
  header.data_start = sizeof(uint64_t) + text.size();
  for (const auto& [name, fields] : root.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      header.metadata = metadata_of(file, fields);
    } else {
      header.entries.push_back(entry_of(file, name, fields));
    }
  }
  std::sort(header.entries.begin(), header.entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  check_coverage(file, header);
  return header;
}

std::string header_for(const std::vector<Entry>& entries,
                       const std::unordered_map<std::string, std::string>& metadata) {
  constexpr std::string_view kOp = "save_safetensors";
  Json root = Json::object();
  if (!metadata.empty()) root["__metadata__"] = metadata;
  for (const Entry& entry : entries) {
    if (entry.name == "__metadata__") fail(kOp, "The format reserves the name '__metadata__'.");
    Json& fields = root[entry.name];
    fields["dtype"] =
        std::ranges::find(kDtypes, entry.dtype, [](const auto& row) { return row.second; })->first;
    fields["shape"] = std::vector<uint64_t>(entry.shape.begin(), entry.shape.end());
    fields["data_offsets"] = std::vector{entry.begin, entry.end};
  }
  std::string text;
  try {
    text = root.dump();
  } catch (const Json::type_error&) {
    fail(kOp, "The names and the metadata must be UTF-8.");
  }
  const uint64_t length = (text.size() + 7) / 8 * 8;
  if (length > kMaxHeaderBytes) {
    fail(kOp, "The header would have ", length, " bytes, and the limit is ", kMaxHeaderBytes, ".");
  }
  text.resize(length, ' ');
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace mlx_like::safetensors
