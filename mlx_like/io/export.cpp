#include "mlx_like/io/export.h"

#include <algorithm>
#include <exception>
#include <map>

#include "mlx_like/base/error.h"
#include "mlx_like/io/function_file.h"
#include "mlx_like/io/functions/building.h"
#include "mlx_like/io/functions/describing.h"

namespace mlx_like {
namespace {

using functions::FunctionFile;
using functions::Signature;

/// The arguments in one list, in which the named ones come last and in the order of their names.
struct Call {
  Call(const Args& args, const Kwargs& kwargs) : arrays(args) {
    for (const auto& [name, value] : std::map(kwargs.begin(), kwargs.end())) {
      signature.keywords.push_back(name);
      arrays.push_back(value);
    }
    for (const array& a : arrays) signature.inputs.push_back({a.dtype(), a.shape()});
  }

  Args arrays;
  Signature signature;
};

KeywordFunction without_keywords(Function function) {
  return [function = std::move(function)](const Args& args, const Kwargs& kwargs) {
    if (!kwargs.empty()) fail("export_function", "This function takes no arguments by name.");
    return function(args);
  };
}

}  // namespace

struct FunctionExporter::State {
  std::string path;
  KeywordFunction function;
  FunctionFile file;
  int uncaught_exceptions = std::uncaught_exceptions();
};

FunctionExporter::FunctionExporter(std::string path, KeywordFunction function, bool shapeless,
                                   std::string metadata)
    : state_(std::make_unique<State>(
          State{std::move(path),
                std::move(function),
                {.is_shapeless = shapeless, .metadata = std::move(metadata)}})) {}

FunctionExporter::FunctionExporter(FunctionExporter&& other) noexcept = default;

FunctionExporter::~FunctionExporter() {
  if (!state_ || std::uncaught_exceptions() > state_->uncaught_exceptions) return;
  try {
    close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a destructor cannot report it.
  }
}

void FunctionExporter::operator()(const Args& args, const Kwargs& kwargs) {
  if (!state_) fail<std::runtime_error>("exporter", "It has been closed.");
  const Call call(args, kwargs);
  FunctionFile& file = state_->file;
  if (file.graph_for(call.signature) != nullptr) {
    fail<std::runtime_error>("exporter", "There is a recording for ", call.signature, " already.");
  }
  const Function listed = [&](const Args& all) {
    Kwargs named;
    for (const std::string& name : call.signature.keywords) {
      named.emplace(name, all[args.size() + named.size()]);
    }
    return state_->function({all.begin(), all.begin() + std::ssize(args)}, named);
  };
  file.graphs.push_back(
      functions::describe(listed, call.signature, file.is_shapeless, file.constants));
}

void FunctionExporter::close() {
  const std::unique_ptr<State> state = std::move(state_);
  if (state && !state->file.graphs.empty()) functions::write_file(state->path, state->file);
}

FunctionExporter exporter(const std::string& path, Function function, bool shapeless) {
  return {path, without_keywords(std::move(function)), shapeless};
}

FunctionExporter exporter(const std::string& path, KeywordFunction function, bool shapeless) {
  return {path, std::move(function), shapeless};
}

void export_function(const std::string& path, Function function, const Args& args, bool shapeless) {
  export_function(path, without_keywords(std::move(function)), args, {}, shapeless);
}

void export_function(const std::string& path, KeywordFunction function, const Args& args,
                     const Kwargs& kwargs, bool shapeless) {
  FunctionExporter once(path, std::move(function), shapeless);
  once(args, kwargs);
  once.close();
}

struct ImportedFunction::State {
  FunctionFile file;
};

ImportedFunction::ImportedFunction(const std::string& path)
    : state_(std::make_shared<State>(State{functions::read_file(path)})) {
  try {
    for (const functions::Graph& graph : state_->file.graphs) {
      functions::check(graph, state_->file.constants);
    }
  } catch (const std::logic_error& error) {
    fail("import_function", "'", path, "' has a graph that cannot be built: ", error.what());
  }
}

std::vector<array> ImportedFunction::operator()(const Args& args, const Kwargs& kwargs) const {
  const Call call(args, kwargs);
  const FunctionFile& file = state_->file;
  if (const functions::Graph* graph = file.graph_for(call.signature)) {
    return functions::build(*graph, file.constants, call.arrays);
  }
  std::string known;
  for (const functions::Graph& graph : file.graphs) {
    known += concat(known.empty() ? "" : ", and ", graph.signature);
  }
  fail("import_function", "The arguments are ", call.signature,
       ", but the function was exported for ", known,
       file.is_shapeless ? ", with any extents but 0." : ".");
}

const std::string& ImportedFunction::metadata() const { return state_->file.metadata; }

}  // namespace mlx_like
