// LAPACK, from OpenBLAS. The pool shares out a batch, and one thread does each matrix.
#include "mlx_like/runtime/routines/factorisation.h"

#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "backend/cpu/libraries/blas.h"
#include "backend/cpu/libraries/openblas.h"
#include "backend/cpu/routines/routines.h"
#include "backend/cpu/threads/thread_pool.h"
#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cpu {
namespace {

using Complex = std::complex<float>;

/// The fewest operations that repay a thread.
constexpr int64_t kTaskOperations = 1 << 16;

/// Fortran takes every argument by address.
template <class T>
const void* by_address(const T& argument) {
  if constexpr (std::is_pointer_v<T> || std::is_array_v<T>) {
    return argument;
  } else {
    return &argument;
  }
}

/// Does some of a run's matrices, one after another.
template <class T>
class Factoriser {
 public:
  explicit Factoriser(const RoutineRun& run)
      : run_(run), options_(run.options<FactorisationOptions>()), size_(run) {}

  void factorise(int64_t matrix) {
    matrix_ = matrix;
    switch (options_.kind) {
      case Factorisation::lu:
        return lu();
      case Factorisation::cholesky:
        return call("potrf", "L", size_.n, copy_to(output<T>(0)), size_.n, output<int>(1));
      case Factorisation::triangular_solve:
        return call("trsm", "L", options_.upper ? "U" : "L", "N", options_.unit ? "U" : "N",
                    size_.m, size_.n, T(1), size_.part<T>(run_.inputs[1], matrix), size_.m,
                    copy_to(output<T>(0)), size_.m);
      case Factorisation::qr:
        return qr();
      case Factorisation::eigh:
        return eigh();
      case Factorisation::eig:
        return eig();
      case Factorisation::svd:
        return svd();
      case Factorisation::pseudo_inverse:
      case Factorisation::determinant:
        copy_to(output<T>(0));
    }
  }

 private:
  using Real = decltype(std::real(T()));
  static constexpr bool kIsComplex = std::is_same_v<T, Complex>;
  static constexpr char kLetter = kIsComplex ? 'c' : std::is_same_v<T, float> ? 's' : 'd';

  /// The length of each string follows the arguments. No function has over four, or reads the rest.
  template <class... Arguments>
  void call(std::string_view name, const Arguments&... arguments) {
    auto found = std::ranges::find(functions_, name, &Function::name);
    if (found == functions_.end()) {
      found = functions_.insert(found, {name, library_->find(concat(kLetter, name, '_'))});
    }
    using Pointer = void (*)(decltype(by_address(arguments))..., size_t, size_t, size_t, size_t);
    reinterpret_cast<Pointer>(found->address)(by_address(arguments)..., 1, 1, 1, 1);
  }

  /// Calls `function(work, size)` twice: a size of −1 asks how much it wants.
  template <class Call>
  void with_work(const Call& function) {
    T wanted = 0;
    function(&wanted, -1);
    // A float may have rounded the size down.
    const double size = std::ceil(std::real(wanted) * (1 + 0x1p-22));
    if (size < 1 || size > std::numeric_limits<int>::max()) {
      fail<DeviceError>("linalg", "LAPACK cannot count the workspace for a matrix of ", size_.m,
                        " x ", size_.n, " in 32 bits.");
    }
    function(sized(work_, static_cast<int64_t>(size)), static_cast<int>(size));
  }

  template <class Element>
  static Element* sized(std::vector<Element>& memory, int64_t count) {
    if (std::ssize(memory) < count) memory.resize(count);
    return memory.data();
  }

  template <class Element>
  Element* output(size_t index) const {
    return index < run_.outputs.size() ? size_.part<Element>(run_.outputs[index], matrix_)
                                       : nullptr;
  }

  bool wants_vectors() const { return run_.outputs.size() > 2; }
  int64_t elements() const { return int64_t{size_.m} * size_.n; }

  /// LAPACK works in place.
  T* copy_to(T* to) const {
    std::copy_n(size_.part<T>(run_.inputs[0], matrix_), elements(), to);
    return to;
  }
  T* spare_copy() { return copy_to(sized(copy_, elements())); }

  void lu() {
    int* const swaps = output<int>(1);
    int* const order = output<int>(2);
    int zero_pivot = 0;
    call("getrf", size_.m, size_.n, copy_to(output<T>(0)), size_.m, swaps, &zero_pivot);
    std::iota(order, order + size_.m, 0);
    for (int i = 0; i < size_.k; ++i)
      std::swap(order[i], order[std::clamp(swaps[i], 1, size_.m) - 1]);
  }

  void qr() {
    const int m = size_.m;
    const int k = size_.k;
    T* const packed = copy_to(output<T>(0));
    T* const q = output<T>(1);
    T* const scales = sized(numbers_, k);
    int status = 0;
    with_work([&](T* work, int size) {
      call("geqrf", m, size_.n, packed, m, scales, work, size, &status);
    });
    std::copy_n(packed, int64_t{m} * k, q);
    with_work([&](T* work, int size) {
      call(kIsComplex ? "ungqr" : "orgqr", m, k, k, q, m, scales, work, size, &status);
    });
  }

  void eigh() {
    const int n = size_.n;
    const char* const job = wants_vectors() ? "V" : "N";
    T* const a = wants_vectors() ? copy_to(output<T>(2)) : spare_copy();
    const int integer_count = 3 + 5 * n;
    int* const integers = sized(integers_, integer_count);
    with_work([&](T* work, int size) {
      if constexpr (kIsComplex) {
        const int64_t count = 1 + 5 * n + (wants_vectors() ? 2 * elements() : 0);
        call("heevd", job, "L", n, a, n, output<Real>(0), work, size, sized(reals_, count),
             static_cast<int>(count), integers, integer_count, output<int>(1));
      } else {
        call("syevd", job, "L", n, a, n, output<Real>(0), work, size, integers, integer_count,
             output<int>(1));
      }
    });
  }

  void eig() {
    const int n = size_.n;
    const char* const job = wants_vectors() ? "V" : "N";
    T* const a = spare_copy();
    auto* const values = output<Complex>(0);
    auto* const vectors = output<Complex>(2);
    T unused = 0;
    if constexpr (kIsComplex) {
      with_work([&](T* work, int size) {
        call("geev", "N", job, n, a, n, values, &unused, 1, vectors, n, work, size,
             sized(reals_, 2 * int64_t{n}), output<int>(1));
      });
    } else {
      T* const real = sized(reals_, 2 * int64_t{n});
      T* const imaginary = real + n;
      T* const packed = sized(numbers_, wants_vectors() ? elements() : 1);
      with_work([&](T* work, int size) {
        call("geev", "N", job, n, a, n, real, imaginary, &unused, 1, packed, n, work, size,
             output<int>(1));
      });
      for (int j = 0; j < n; ++j) values[j] = Complex(std::complex(real[j], imaginary[j]));
      if (wants_vectors() && *output<int>(1) == 0) unpack(packed, imaginary, vectors);
    }
  }

  /// A conjugate pair of vectors comes as its real and its imaginary part, in adjacent columns.
  void unpack(const Real* packed, const Real* imaginary, Complex* vectors) const {
    const int64_t n = size_.n;
    for (int64_t i = 0; i < elements(); ++i) {
      const Real side = imaginary[i / n];
      vectors[i] = Complex(side == 0  ? std::complex(packed[i])
                           : side > 0 ? std::complex(packed[i], packed[i + n])
                                      : std::complex(packed[i - n], -packed[i]));
    }
  }

  void svd() {
    const int m = size_.m;
    const int n = size_.n;
    const char* const job = !wants_vectors() ? "N" : options_.full ? "A" : "S";
    T* const a = spare_copy();
    int* const integers = sized(integers_, 8 * int64_t{n});
    with_work([&](T* work, int size) {
      if constexpr (kIsComplex) {
        const int64_t count = 7 * int64_t{n} + (wants_vectors() ? 5 * elements() : 0);
        call("gesdd", job, m, n, a, m, output<Real>(0), output<T>(2), m, output<T>(3), n, work,
             size, sized(reals_, count), integers, output<int>(1));
      } else {
        call("gesdd", job, m, n, a, m, output<Real>(0), output<T>(2), m, output<T>(3), n, work,
             size, integers, output<int>(1));
      }
    });
  }

  struct Function {
    std::string_view name;
    void* address;
  };

  const RoutineRun& run_;
  const FactorisationOptions options_;
  const FactorisationExtents size_;
  const OpenBlasUse library_;
  int64_t matrix_ = 0;
  std::vector<Function> functions_;
  std::vector<T> copy_, numbers_, work_;
  std::vector<Real> reals_;
  std::vector<int> integers_;
};

template <class T>
void factorise_all(const RoutineRun& run) {
  const FactorisationExtents size(run);
  const int64_t operations = int64_t{size.m} * size.n * size.k;
  const int64_t grain =
      blas_is_threaded() ? size.batch : ceil_div(kTaskOperations, operations + 256);
  parallel_for(size.batch, grain, [&](int64_t first, int64_t last) {
    Factoriser<T> factoriser(run);
    for (int64_t matrix = first; matrix < last; ++matrix) factoriser.factorise(matrix);
  });
}

}  // namespace

void run_factorisation(const RoutineRun& run) {
  const Dtype dtype = run.inputs[0].dtype;
  if (dtype == float32) return factorise_all<float>(run);
  if (dtype == float64) return factorise_all<double>(run);
  factorise_all<Complex>(run);
}

}  // namespace mlx_like::cpu
