#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "mlx_like/runtime/memory/buffer.h"
#include "mlx_like/runtime/streams/unread_failures.h"

namespace mlx_like {

/// A kernel's check of the indices of one gather or scatter, which it reports in a StatusWord.
struct IndexCheck {
  /// The extent of a collective's check. Its word has the rank of a member that met a bad index.
  static constexpr int64_t kOfMembers = -2;

  BufferRef word;
  FenceRef fence;
  /// It lives as long as the process.
  std::string_view op;
  int64_t extent;
  bool is_unsigned;
};

class IndexStatus;
using IndexStatusRef = std::shared_ptr<IndexStatus>;

/// Whether every index that a value depends on was in range: those of up to two earlier index
/// statuses, and of one more check. Once that is known it lets go of them. Any thread may use it.
class IndexStatus final : public PossibleFailure {
 public:
  IndexStatus(IndexStatusRef first, IndexStatusRef second, std::optional<IndexCheck> check)
      : earlier_{std::move(first), std::move(second)}, check_(std::move(check)) {}
  /// The status of an update: that of its indices, and then any other failure that undid it.
  static IndexStatusRef of_update(IndexStatusRef indices, std::shared_ptr<PossibleFailure> outcome);
  /// Joins the statuses of updates. Its failure is one that nobody had read yet, if there is one.
  static IndexStatusRef of_notices(IndexStatusRef first, IndexStatusRef second);
  ~IndexStatus() override;
  IndexStatus(const IndexStatus&) = delete;
  IndexStatus& operator=(const IndexStatus&) = delete;

  FenceRef pending() override;
  /// Once it is known: the earliest failure, or null.
  const FailureRef& failure() const override { return failure_; }
  /// Blocks until it is known, and returns the failure.
  const FailureRef& wait();

  /// True if it is sure to include the other.
  bool covers(const IndexStatus& other);

  /// A status in two parts, which together have all its checks.
  struct Parts {
    /// Those of the checks that a GPU has yet to finish.
    std::vector<BufferRef> words;
    /// The rest, which waits for no GPU but through a CPU task's inputs. It may be null.
    IndexStatusRef on_host;
  };
  static Parts split(const IndexStatusRef& status);

 private:
  void conclude();

  IndexStatusRef earlier_[2];
  std::optional<IndexCheck> check_;
  std::shared_ptr<PossibleFailure> outcome_;
  bool prefers_unread_ = false;
  bool known_ = false;
  FailureRef failure_;
};

}  // namespace mlx_like
