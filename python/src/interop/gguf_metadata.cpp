#include "python/src/interop/gguf_metadata.h"

#include <set>

namespace mlx_like::python {
namespace {

/// A tokenizer's pieces need not be whole UTF-8 characters.
constexpr const char* kStrayBytes = "surrogateescape";

nb::object decoded(const std::string& text) {
  return owned(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), kStrayBytes));
}

std::string encoded(Argument text, std::string_view expected) {
  if (!PyUnicode_Check(text.object)) text.reject(expected);
  const auto bytes =
      nb::borrow<nb::bytes>(owned(PyUnicode_AsEncodedString(text.object, "utf-8", kStrayBytes)));
  return {bytes.c_str(), bytes.size()};
}

nb::object value_to_python(const GGUFMetaData& value) {
  if (const auto* numbers = std::get_if<array>(&value)) return wrap(*numbers);
  if (const auto* text = std::get_if<std::string>(&value)) return decoded(*text);
  nb::list texts;
  for (const auto& text : std::get<std::vector<std::string>>(value)) texts.append(decoded(text));
  return texts;
}

GGUFMetaData value_from(Argument value) {
  constexpr std::string_view kExpected = "an array, a str or a list of str";
  if (is_array(value.object)) return value_of(value.object);
  if (!is_list_or_tuple(value.object)) return encoded(value, kExpected);
  std::vector<std::string> texts;
  for (const nb::handle item : items_of(value, kExpected)) {
    texts.push_back(encoded(value.part(item), kExpected));
  }
  return texts;
}

}  // namespace

nb::dict gguf_metadata_to_python(const GGUFLoad::second_type& metadata) {
  std::set<std::string> keys;
  for (const auto& entry : metadata) keys.insert(entry.first);
  nb::dict named;
  for (const std::string& key : keys) named[decoded(key)] = value_to_python(metadata.at(key));
  return named;
}

GGUFLoad::second_type gguf_metadata_from(Argument given) {
  GGUFLoad::second_type metadata;
  if (given.is_none()) return metadata;
  if (!PyDict_Check(given.object)) given.reject("a dict");
  for (const auto& [name, value] : nb::borrow<nb::dict>(owned(PyDict_Copy(given.object)))) {
    const std::string key = encoded(given.part(name), "keyed by str");
    metadata.emplace(key, value_from({value.ptr(), given.op, key.c_str()}));
  }
  return metadata;
}

}  // namespace mlx_like::python
