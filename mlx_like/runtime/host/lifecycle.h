#pragma once

namespace mlx_like {

/// Marks a stretch in which a thread may be inside a backend or its libraries. `shut_down` waits
/// for these, so that no library is torn down under a thread. After that the constructor never
/// returns on a thread of the runtime's.
class BackendCall {
 public:
  /// They nest.
  BackendCall();
  ~BackendCall();
  BackendCall(const BackendCall&) = delete;
  BackendCall& operator=(const BackendCall&) = delete;

  /// In a forked child, which has none of the threads that were inside.
  static void forget_all();
  /// What `shut_down` waits out.
  static bool is_another_thread_inside();
};

/// The flag that `shut_down` raises, for good.
bool is_shutting_down();
void begin_shutting_down();

}  // namespace mlx_like
