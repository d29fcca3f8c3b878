#pragma once

namespace mlx_like {

/// Takes every lock around a fork. In the child, CPU streams start new threads, and the work that
/// was pending fails.
class ForkHandler {
 public:
  static void install();

 private:
  static void before();
  static void unlock_all();
  static void in_child();
};

}  // namespace mlx_like
