// Saving a function's graph with the arrays that it uses, to run it without its code.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "mlx_like/transforms/function.h"

namespace mlx_like {

/// A function's arguments by position, and by name.
using Args = std::vector<array>;
using Kwargs = std::unordered_map<std::string, array>;

/// A function that takes both.
using KeywordFunction = std::function<std::vector<array>(const Args&, const Kwargs&)>;

/// Records a function for several kinds of arguments, into one file that has each constant once.
class FunctionExporter {
 public:
  /// With `shapeless`, a recording serves all extents, and one that cannot is an error.
  FunctionExporter(std::string path, KeywordFunction function, bool shapeless = false,
                   std::string metadata = {});
  /// It can be moved from, and is then closed.
  FunctionExporter(FunctionExporter&& other) noexcept;
  /// Closes it, unless an exception is on its way. Only `close` can report a failure.
  ~FunctionExporter();

  /// Records the function for arguments of these dtypes and shapes. As under `compile`, it cannot
  /// evaluate what depends on them. A host call, a custom kernel or a collective is an error.
  void operator()(const Args& args, const Kwargs& kwargs = {});

  /// Computes the constants, and replaces the file atomically. With no recording it does nothing.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A FunctionExporter, for either kind of function.
FunctionExporter exporter(const std::string& path, Function function, bool shapeless = false);
FunctionExporter exporter(const std::string& path, KeywordFunction function,
                          bool shapeless = false);

/// Writes a file with one recording.
void export_function(const std::string& path, Function function, const Args& args,
                     bool shapeless = false);
void export_function(const std::string& path, KeywordFunction function, const Args& args,
                     const Kwargs& kwargs, bool shapeless = false);

/// The function of such a file. Copies are cheap, and any thread may call them.
class ImportedFunction {
 public:
  /// Checks every op of the file. The constants are read when they are first needed.
  explicit ImportedFunction(const std::string& path);

  /// Builds the recording that fits the arguments, on the default stream.
  std::vector<array> operator()(const Args& args, const Kwargs& kwargs = {}) const;

  /// The text that the exporter was given.
  const std::string& metadata() const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

/// Throws std::invalid_argument for a file that is malformed, is MLX's, or needs a later release.
inline ImportedFunction import_function(const std::string& path) { return ImportedFunction(path); }

}  // namespace mlx_like
