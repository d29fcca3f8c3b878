#include "mlx_like/io/function_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "mlx_like/base/error.h"
#include "mlx_like/io/file.h"
#include "mlx_like/io/safetensors.h"

namespace mlx_like::functions {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kOp = "import_function";
constexpr std::string_view kFormat = "mlx_like function";
/// A new op or option leaves this as it is. A change to the meaning of one does not.
constexpr std::string_view kVersion = "1";

Json json_of(const Shape& numbers) { return std::vector(numbers.begin(), numbers.end()); }

Json json_of(const std::vector<ValueType>& types) {
  Json list = Json::array();
  for (const ValueType& type : types) {
    list.push_back(Json::array({mlx_like::to_string(type.dtype), json_of(type.shape)}));
  }
  return list;
}

Json json_of(const Operation& operation) {
  Json object{
      {"op", operation.name}, {"in", operation.inputs}, {"out", json_of(operation.outputs)}};
  for (const auto& [name, option] : operation.options) {
    object["options"][name] = std::visit(
        []<class T>(const T& value) -> Json {
          if constexpr (std::is_same_v<T, Shape>) {
            return json_of(value);
          } else {
            return value;
          }
        },
        option);
  }
  return object;
}

Json json_of(const Graph& graph) {
  Json operations = Json::array();
  for (const Operation& operation : graph.operations) operations.push_back(json_of(operation));
  return {{"inputs", json_of(graph.signature.inputs)},
          {"keywords", graph.signature.keywords},
          {"ops", std::move(operations)},
          {"outputs", graph.outputs}};
}

const Json::array_t& items_of(const Json& list) { return list.get_ref<const Json::array_t&>(); }

Shape integers_from(const Json& list) {
  Shape numbers;
  for (const Json& item : items_of(list)) {
    if (!item.is_number_integer())
      fail("graph", "A list of integers has a ", item.type_name(), ".");
    numbers.push_back(item.get<int64_t>());
  }
  return numbers;
}

std::vector<size_t> values_from(const Json& list) {
  const Shape numbers = integers_from(list);
  return {numbers.begin(), numbers.end()};
}

Dtype dtype_named(const std::string& name) {
  for (int i = 0; i < kDtypeCount; ++i) {
    if (mlx_like::to_string(static_cast<Dtype>(i)) == name) return static_cast<Dtype>(i);
  }
  fail("graph", "There is no dtype '", name, "'.");
}

std::vector<ValueType> types_from(const Json& list) {
  std::vector<ValueType> types;
  for (const Json& pair : items_of(list)) {
    types.push_back({dtype_named(pair.at(0).get<std::string>()), integers_from(pair.at(1))});
    check_shape("graph", types.back().shape);
  }
  return types;
}

Option option_from(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  if (value.is_string()) return value.get<std::string>();
  return integers_from(value);
}

Graph graph_from(const Json& object) {
  Graph graph{
      {types_from(object.at("inputs")), object.at("keywords").get<std::vector<std::string>>()},
      {},
      values_from(object.at("outputs"))};
  if (graph.signature.keywords.size() > graph.signature.inputs.size()) {
    fail("graph", "It has more keywords than inputs.");
  }
  for (const Json& op : items_of(object.at("ops"))) {
    Options options;
    if (op.contains("options")) {
      for (const auto& [name, value] : op.at("options").get_ref<const Json::object_t&>()) {
        options.emplace(name, option_from(value));
      }
    }
    graph.operations.push_back({op.at("op").get<std::string>(), values_from(op.at("in")),
                                std::move(options), types_from(op.at("out"))});
  }
  return graph;
}

/// MLX's begin with the length of its version, and then that version.
bool is_of_mlx(const Reader& reader) {
  struct {
    uint64_t length;
    char version[8];
  } start{};
  if (reader.size() < sizeof start) return false;
  reader.read(0, &start, sizeof start);
  return start.length <= 64 && start.version[0] >= '0' && start.version[0] <= '9';
}

FunctionFile file_from(SafetensorsLoad contents) {
  auto& [arrays, texts] = contents;
  const Json function = Json::parse(texts["function"]);
  FunctionFile file{function.at("shapeless").get<bool>(), std::move(texts["metadata"])};
  for (const Json& graph : items_of(function.at("graphs")))
    file.graphs.push_back(graph_from(graph));
  while (file.constants.size() < arrays.size()) {
    const auto found = arrays.find(std::to_string(file.constants.size()));
    if (found == arrays.end()) fail("graph", "Constant ", file.constants.size(), " is missing.");
    file.constants.push_back(found->second);
  }
  return file;
}

}  // namespace

const Graph* FunctionFile::graph_for(const Signature& call) const {
  const auto found = std::ranges::find_if(
      graphs, [&](const Graph& graph) { return graph.signature.serves(call, is_shapeless); });
  return found == graphs.end() ? nullptr : &*found;
}

void write_file(const std::string& path, const FunctionFile& file) {
  Json graphs = Json::array();
  for (const Graph& graph : file.graphs) graphs.push_back(json_of(graph));
  const Json function{{"shapeless", file.is_shapeless}, {"graphs", std::move(graphs)}};
  const SafetensorsMetadata texts{{"format", std::string(kFormat)},
                                  {"version", std::string(kVersion)},
                                  {"function", function.dump()},
                                  {"metadata", file.metadata}};
  std::unordered_map<std::string, array> arrays;
  for (const array& constant : file.constants) {
    arrays.emplace(std::to_string(arrays.size()), constant);
  }
  replace_file("export_function", path, "",
               [&](Writer& to) { save_safetensors(to, arrays, texts); });
}

FunctionFile read_file(const std::string& path) {
  const std::shared_ptr<const Reader> reader = open_file(path);
  if (is_of_mlx(*reader)) {
    fail(kOp, "'", path, "' was exported by MLX, whose format is its own. Export the function ",
         "again with mlx_like.");
  }
  SafetensorsLoad contents = read_safetensors(reader);
  if (contents.second["format"] != kFormat) {
    fail(kOp, "'", path, "' has arrays, but no function. Read it with load.");
  }
  if (const std::string& version = contents.second["version"]; version != kVersion) {
    fail(kOp, "'", path, "' has version ", version, " of the format, and this release reads ",
         kVersion, ". Upgrade mlx_like.");
  }
  try {
    return file_from(std::move(contents));
  } catch (const Json::exception& error) {
    fail(kOp, "'", path, "' has a malformed graph: ", error.what());
  } catch (const std::invalid_argument& error) {
    fail(kOp, "'", path, "' has a malformed graph: ", error.what());
  }
}

}  // namespace mlx_like::functions
