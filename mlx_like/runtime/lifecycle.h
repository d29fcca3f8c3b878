#pragma once

namespace mlx_like {

/// Marks a stretch in which a stream's thread may be inside a backend or its libraries. `shut_down`
/// waits for these, so that no library is torn down under a thread; after it, the constructor never
/// returns.
class BackendCall {
 public:
  BackendCall();
  ~BackendCall();
  BackendCall(const BackendCall&) = delete;
  BackendCall& operator=(const BackendCall&) = delete;
};

}  // namespace mlx_like
