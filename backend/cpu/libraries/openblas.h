#pragma once

#include <string>
#include <string_view>

namespace mlx_like::cpu {

/// The entry points of a library with 32-bit integers.
struct OpenBlas {
  /// Real factors go by value, and complex ones by address.
  template <class Factor>
  struct Products {
    void (*gemm)(int order, int transpose_a, int transpose_b, int m, int n, int k, Factor alpha,
                 const void* a, int lda, const void* b, int ldb, Factor beta, void* c, int ldc);
    void (*gemv)(int order, int transpose, int m, int n, Factor alpha, const void* a, int lda,
                 const void* x, int incx, Factor beta, void* y, int incy);
  };

  /// Any other function, by its name in the reference library. Throws DeviceError if it is missing.
  void* find(std::string_view name) const;

  Products<float> float32;
  Products<double> float64;
  Products<const void*> complex64;
  int (*thread_count)();
  /// A build without threads has no locks either, so its callers would share its buffers.
  bool is_thread_safe;
  std::string description;
  void* handle;
  /// What this build puts before every name.
  std::string_view prefix;
};

/// Access to the library, which it opens if need be. Throws DeviceError if there is none.
///
/// `fork` and `exit` wait until no use is alive: the first would copy OpenBLAS's locks while they
/// are held, and the second unmaps its buffers. A thread must not hold two uses at once.
/// Uses of a library that is not thread-safe take turns.
class OpenBlasUse {
 public:
  OpenBlasUse();
  OpenBlasUse(const OpenBlasUse&) = delete;
  OpenBlasUse& operator=(const OpenBlasUse&) = delete;
  ~OpenBlasUse();

  const OpenBlas* operator->() const { return library_; }

 private:
  const OpenBlas* library_;
};

}  // namespace mlx_like::cpu
