#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <utility>

namespace mlx_like {

/// An error during execution. It travels with the values that it spoiled until someone reads one.
class Failure {
 public:
  explicit Failure(std::exception_ptr error) : error_(std::move(error)) {}

  [[noreturn]] void raise() {
    was_read_ = true;
    std::rethrow_exception(error_);
  }
  bool was_read() const { return was_read_; }

 private:
  std::exception_ptr error_;
  std::atomic<bool> was_read_ = false;
};

using FailureRef = std::shared_ptr<Failure>;

}  // namespace mlx_like
