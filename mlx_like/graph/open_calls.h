#pragma once

namespace mlx_like {

/// While one lives, a call that its thread makes on a traced value is its body instead of one node.
/// A backward pass then shares the body's values with the forward pass, and repeats no reduction.
class OpenCalls {
 public:
  OpenCalls() { ++depth_; }
  ~OpenCalls() { --depth_; }
  OpenCalls(const OpenCalls&) = delete;
  OpenCalls& operator=(const OpenCalls&) = delete;

  static bool are_on() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

}  // namespace mlx_like
