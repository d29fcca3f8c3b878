#pragma once

namespace mlx_like {

/// Marks a stretch in which a thread may be inside a backend or its libraries. `shut_down` waits
/// for these, so that no library is torn down under a thread. After that the constructor never
/// returns on a thread of the runtime's.
class BackendCall {
 public:
  BackendCall();
  ~BackendCall();
  BackendCall(const BackendCall&) = delete;
  BackendCall& operator=(const BackendCall&) = delete;

  /// In a forked child, which has none of the threads that were inside.
  static void forget_all();
};

bool is_shutting_down();

}  // namespace mlx_like
