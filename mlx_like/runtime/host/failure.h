#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <utility>

namespace mlx_like {

/// An error during execution. It travels with the values that it spoiled until someone reads one.
class Failure {
 public:
  /// A failure that nobody has read yet.
  explicit Failure(std::exception_ptr error) : error_(std::move(error)) {}

  /// Throws the error, which then counts as read.
  [[noreturn]] void raise() {
    was_read_ = true;
    std::rethrow_exception(error_);
  }
  /// Whether it has been thrown.
  bool was_read() const { return was_read_; }

 private:
  std::exception_ptr error_;
  std::atomic<bool> was_read_ = false;
};

/// Null where nothing failed.
using FailureRef = std::shared_ptr<Failure>;

}  // namespace mlx_like
