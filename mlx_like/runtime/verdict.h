#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "mlx_like/runtime/buffer.h"

namespace mlx_like {

/// A kernel's check of the indices of one gather or scatter, which it reports in a StatusWord.
struct IndexCheck {
  BufferRef word;
  FenceRef fence;
  /// It lives as long as the process.
  std::string_view op;
  int64_t extent;
  bool is_unsigned;
};

class Verdict;
using VerdictRef = std::shared_ptr<Verdict>;

/// Whether every index that a value depends on was in range: those of up to two earlier verdicts,
/// and of one more check. Once that is known it lets go of them. Any thread may use it.
class Verdict {
 public:
  Verdict(VerdictRef first, VerdictRef second, std::optional<IndexCheck> check)
      : earlier_{std::move(first), std::move(second)}, check_(std::move(check)) {}
  ~Verdict();
  Verdict(const Verdict&) = delete;
  Verdict& operator=(const Verdict&) = delete;

  /// A fence that must be done before it is known, or null if it is known.
  FenceRef pending();
  /// Once it is known: the earliest failure, or null.
  const FailureRef& failure() const { return failure_; }
  /// Blocks until it is known, and returns the failure.
  const FailureRef& wait();

  /// True if it is sure to include the other.
  bool covers(const Verdict& other);

 private:
  void conclude();

  VerdictRef earlier_[2];
  std::optional<IndexCheck> check_;
  bool known_ = false;
  FailureRef failure_;
};

}  // namespace mlx_like
