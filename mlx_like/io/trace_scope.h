// EventStates of the streams' work.
#pragma once

#include <string>

namespace mlx_like {

/// Records what every stream does while it lives, as a timeline for https://ui.perfetto.dev.
class TraceScope {
 public:
  /// Throws if the path cannot be written, or another trace is on.
  explicit TraceScope(const std::string& path);
  /// Finishes, and keeps quiet about a failure.
  ~TraceScope();
  TraceScope(const TraceScope&) = delete;
  TraceScope& operator=(const TraceScope&) = delete;

  /// Waits for the traced work, unless an event holds it, and replaces the file in one step. If the
  /// wait is interrupted, the file has what had ended. It does nothing a second time, or in a
  /// forked child.
  void finish();

 private:
  std::string path_;
  /// The process that has yet to finish it, or zero.
  int owner_ = 0;
};

}  // namespace mlx_like
