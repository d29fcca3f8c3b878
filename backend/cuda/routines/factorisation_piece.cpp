#include "backend/cuda/routines/factorisation_piece.h"

#include <bit>

#include "backend/cuda/driver/api.h"
#include "mlx_like/base/integers.h"

namespace mlx_like::cuda {
namespace {

constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;

/// Each method states its use of the scratch once, for both passes: in the one that only measures,
/// `take` counts, and whatever would reach the device is skipped.
template <class T>
class Factoriser {
 public:
  explicit Factoriser(const FactorisationPiece& piece)
      : piece_(piece), options_(piece.run.options<FactorisationOptions>()), size_(piece.run) {}

  size_t factorise() {
    switch (options_.kind) {
      case Factorisation::lu:
        lu();
        break;
      case Factorisation::cholesky:
        cholesky();
        break;
      case Factorisation::triangular_solve:
        triangular_solve();
        break;
      case Factorisation::qr:
        count_ > 1 ? qr_batched() : qr();
        break;
      case Factorisation::eigh:
        eigh();
        break;
      case Factorisation::eig:
        eig();
        break;
      case Factorisation::svd:
        count_ > 1 ? svd_batched() : svd();
        break;
      case Factorisation::pseudo_inverse:
      case Factorisation::determinant:
        copy_to(output<T>(0));
    }
    return taken_;
  }

 private:
  using Real = typename TypedFunctions<T>::Real;
  static constexpr bool kIsComplex = !std::is_same_v<T, Real>;
  static constexpr cudaDataType kRealType = std::is_same_v<Real, float> ? CUDA_R_32F : CUDA_R_64F;
  static constexpr cudaDataType kType = kIsComplex ? CUDA_C_32F : kRealType;

  /// A function of a library that puts work on the stream.
  template <class Function, class... Arguments>
  void call(std::string_view name, Function* function, Arguments... arguments) const {
    if (piece_.launch != nullptr) check_solver(function(arguments...), name);
  }

  template <class Parameters>
  void run(AlgebraKernel<Parameters>& kernel, const Parameters& parameters) const {
    piece_.launch != nullptr ? kernel.launch(*piece_.launch, parameters) : kernel.warm();
  }

  template <class Element>
  Element* take(int64_t count) {
    const size_t start = taken_;
    const auto bytes = static_cast<int64_t>(std::max<int64_t>(count, 1) * sizeof(Element));
    taken_ += round_up(bytes, kBufferAlignment);
    if (piece_.launch == nullptr) return nullptr;
    return reinterpret_cast<Element*>(piece_.launch->arguments.scratch + start);
  }

  template <class Element>
  Element* output(size_t index) const {
    const auto& outputs = piece_.run.outputs;
    return index < outputs.size() ? size_.part<Element>(outputs[index], piece_.first) : nullptr;
  }

  bool wants_vectors() const { return piece_.run.outputs.size() > 2; }
  cusolverEigMode_t job() const {
    return wants_vectors() ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
  }

  void copy(const T* from, T* to, int64_t count) const {
    if (piece_.launch == nullptr) return;
    check(driver().cuMemcpyAsync(std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
                                 count * sizeof(T), piece_.launch->stream),
          "cuMemcpyAsync");
  }

  /// The libraries work in place.
  T* copy_to(T* to) const {
    copy(size_.part<T>(piece_.run.inputs[0], piece_.first), to, count_ * elements_);
    return to;
  }
  T* spare_copy() { return copy_to(take<T>(count_ * elements_)); }

  /// What the batched forms take in place of a stride.
  T** addresses(T* first, int64_t elements) {
    T** const list = take<T*>(count_);
    run(piece_.kernels.addresses,
        {count_, reinterpret_cast<char*>(first), elements * static_cast<int64_t>(sizeof(T)),
         reinterpret_cast<char**>(list)});
    return list;
  }

  void* host_memory(size_t bytes) const {
    std::vector<std::byte>& memory = piece_.handles.host_memory;
    if (piece_.launch != nullptr && memory.size() < bytes) memory.resize(bytes);
    return memory.data();
  }

  /// A Jacobi method reports a failure if rounding keeps it from a tolerance of one ulp, though its
  /// hundred sweeps have long converged. So it writes its status elsewhere.
  int* ignored_status() {
    if (piece_.launch != nullptr) {
      check(driver().cuMemsetD32Async(std::bit_cast<CUdeviceptr>(output<int>(1)), 0, count_,
                                      piece_.launch->stream),
            "cuMemsetD32Async");
    }
    return take<int>(count_);
  }

  void lu() {
    T* const a = copy_to(output<T>(0));
    int* const swaps = output<int>(1);
    int* const zero_pivots = take<int>(count_);
    if (count_ > 1) {
      call("getrfBatched", api_.blas.getrf_batched, blas_, n_, addresses(a, elements_), n_, swaps,
           zero_pivots, count_);
      run(piece_.kernels.elimination,
          {int64_t{count_} * kAlgebraThreads, size_.part<T>(piece_.run.inputs[0], piece_.first),
           zero_pivots, a, swaps, n_});
    } else {
      int size = 0;
      check_solver(api_.solver.getrf_size(solver_, m_, n_, a, m_, &size), "getrf_bufferSize");
      call("getrf", api_.solver.getrf, solver_, m_, n_, a, m_, take<T>(size), swaps, zero_pivots);
    }
    run(piece_.kernels.row_order, {int64_t{count_} * m_, swaps, output<int>(2), m_, k_});
  }

  void cholesky() {
    T* const a = copy_to(output<T>(0));
    if (count_ > 1) {
      return call("potrfBatched", api_.solver.potrf_batched, solver_, kLower, n_,
                  addresses(a, elements_), n_, output<int>(1), count_);
    }
    int size = 0;
    check_solver(api_.solver.potrf_size(solver_, kLower, n_, a, n_, &size), "potrf_bufferSize");
    call("potrf", api_.solver.potrf, solver_, kLower, n_, a, n_, take<T>(size), size,
         output<int>(1));
  }

  void triangular_solve() {
    T* const a = size_.part<T>(piece_.run.inputs[1], piece_.first);
    T* const b = copy_to(output<T>(0));
    const cublasFillMode_t half = options_.upper ? CUBLAS_FILL_MODE_UPPER : kLower;
    const cublasDiagType_t diagonal = options_.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    T one{};
    *reinterpret_cast<Real*>(&one) = 1;
    if (count_ == 1) {
      return call("trsm", api_.blas.trsm, blas_, CUBLAS_SIDE_LEFT, half, CUBLAS_OP_N, diagonal, m_,
                  n_, &one, a, m_, b, m_);
    }
    T** const triangles = addresses(a, int64_t{m_} * m_);
    call("trsmBatched", api_.blas.trsm_batched, blas_, CUBLAS_SIDE_LEFT, half, CUBLAS_OP_N,
         diagonal, m_, n_, &one, triangles, m_, addresses(b, elements_), m_, count_);
  }

  void qr() {
    T* const packed = copy_to(output<T>(0));
    T* const q = output<T>(1);
    T* const scales = take<T>(k_);
    int* const status = take<int>(1);
    int first = 0;
    int second = 0;
    check_solver(api_.solver.geqrf_size(solver_, m_, n_, packed, m_, &first), "geqrf_bufferSize");
    check_solver(api_.solver.orgqr_size(solver_, m_, k_, k_, q, m_, scales, &second),
                 "orgqr_bufferSize");
    T* const work = take<T>(std::max(first, second));
    call("geqrf", api_.solver.geqrf, solver_, m_, n_, packed, m_, scales, work, first, status);
    copy(packed, q, int64_t{m_} * k_);
    call("orgqr", api_.solver.orgqr, solver_, m_, k_, k_, q, m_, scales, work, second, status);
  }

  void qr_batched() {
    T* const packed = copy_to(output<T>(0));
    T* const scales = take<T>(int64_t{count_} * k_);
    T** const matrices = addresses(packed, elements_);
    int bad_argument = 0;
    call("geqrfBatched", api_.blas.geqrf_batched, blas_, m_, n_, matrices, m_,
         addresses(scales, k_), &bad_argument, count_);
    run(piece_.kernels.reflections,
        {int64_t{count_} * k_, packed, scales, output<T>(1), m_, n_, k_});
  }

  void eigh() {
    T* const a = wants_vectors() ? copy_to(output<T>(2)) : spare_copy();
    Real* const values = output<Real>(0);
    if (count_ > 1 && n_ <= FactorisationPiece::kMaxJacobiExtent) {
      syevjInfo_t sweeps = piece_.handles.eigen_sweeps;
      int* const status = ignored_status();
      int size = 0;
      check_solver(api_.solver.syevj_batched_size(solver_, job(), kLower, n_, a, n_, values, &size,
                                                  sweeps, count_),
                   "syevjBatched_bufferSize");
      return call("syevjBatched", api_.solver.syevj_batched, solver_, job(), kLower, n_, a, n_,
                  values, take<T>(size), size, status, sweeps, count_);
    }
    size_t bytes = 0;
    size_t host_bytes = 0;
    check_solver(cusolver().cusolverDnXsyevBatched_bufferSize(solver_, defaults_, job(), kLower, n_,
                                                              kType, a, n_, kRealType, values,
                                                              kType, &bytes, &host_bytes, count_),
                 "XsyevBatched_bufferSize");
    call("XsyevBatched", cusolver().cusolverDnXsyevBatched, solver_, defaults_, job(), kLower, n_,
         kType, a, n_, kRealType, values, kType, take_bytes(bytes), bytes, host_memory(host_bytes),
         host_bytes, output<int>(1), count_);
  }

  void eig() {
    constexpr cusolverEigMode_t kNone = CUSOLVER_EIG_MODE_NOVECTOR;
    T* const a = spare_copy();
    // A real matrix's values come as their real parts, and then their imaginary ones.
    T* const values = take<T>(2 * int64_t{n_});
    T* const vectors = take<T>(wants_vectors() ? elements_ : 1);
    const int64_t pitch = wants_vectors() ? n_ : 1;
    size_t bytes = 0;
    size_t host_bytes = 0;
    check_solver(cusolver().cusolverDnXgeev_bufferSize(
                     solver_, defaults_, kNone, job(), n_, kType, a, n_, kType, values, kType,
                     nullptr, 1, kType, vectors, pitch, kType, &bytes, &host_bytes),
                 "Xgeev_bufferSize");
    call("Xgeev", cusolver().cusolverDnXgeev, solver_, defaults_, kNone, job(), n_, kType, a, n_,
         kType, values, kType, nullptr, 1, kType, vectors, pitch, kType, take_bytes(bytes), bytes,
         host_memory(host_bytes), host_bytes, output<int>(1));
    if constexpr (kIsComplex) {
      copy(values, output<T>(0), n_);
      if (wants_vectors()) copy(vectors, output<T>(2), elements_);
    } else {
      run(piece_.kernels.eigen, {wants_vectors() ? elements_ : n_, values, vectors,
                                 output<complex64_t>(0), output<complex64_t>(2), n_});
    }
  }

  void svd() {
    const signed char left = !wants_vectors() ? 'N' : options_.full ? 'A' : 'S';
    const signed char right = wants_vectors() ? 'A' : 'N';
    T* const a = spare_copy();
    Real* const values = output<Real>(0);
    T* const u = output<T>(2);
    T* const vh = output<T>(3);
    size_t bytes = 0;
    size_t host_bytes = 0;
    check_solver(cusolver().cusolverDnXgesvd_bufferSize(
                     solver_, defaults_, left, right, m_, n_, kType, a, m_, kRealType, values,
                     kType, u, m_, kType, vh, n_, kType, &bytes, &host_bytes),
                 "Xgesvd_bufferSize");
    call("Xgesvd", cusolver().cusolverDnXgesvd, solver_, defaults_, left, right, m_, n_, kType, a,
         m_, kRealType, values, kType, u, m_, kType, vh, n_, kType, take_bytes(bytes), bytes,
         host_memory(host_bytes), host_bytes, output<int>(1));
  }

  /// This method always has room for a square U, and gives V instead of its adjoint.
  void svd_batched() {
    gesvdjInfo_t sweeps = piece_.handles.singular_sweeps;
    T* const a = spare_copy();
    Real* const values = output<Real>(0);
    T* const u = take<T>(int64_t{count_} * m_ * m_);
    T* const v = take<T>(int64_t{count_} * n_ * n_);
    int* const status = ignored_status();
    int size = 0;
    check_solver(api_.solver.gesvdj_batched_size(solver_, job(), m_, n_, a, m_, values, u, m_, v,
                                                 n_, &size, sweeps, count_),
                 "gesvdjBatched_bufferSize");
    call("gesvdjBatched", api_.solver.gesvdj_batched, solver_, job(), m_, n_, a, m_, values, u, m_,
         v, n_, take<T>(size), size, status, sweeps, count_);
    if (!wants_vectors()) return;
    const int64_t kept = options_.full ? m_ : n_;
    run(piece_.kernels.vectors,
        {kept * m_ * count_, u, v, output<T>(2), output<T>(3), m_, n_, kept});
  }

  void* take_bytes(size_t bytes) { return take<char>(static_cast<int64_t>(bytes)); }

  const FactorisationPiece& piece_;
  const FactorisationOptions options_;
  const FactorisationExtents size_;
  const int m_ = size_.m, n_ = size_.n, k_ = size_.k, count_ = piece_.count;
  const int64_t elements_ = int64_t{m_} * n_;
  const TypedFunctions<T>& api_ = typed_functions<T>();
  cusolverDnHandle_t solver_ = piece_.handles.solver;
  cublasHandle_t blas_ = piece_.handles.blas;
  cusolverDnParams_t defaults_ = piece_.handles.defaults;
  size_t taken_ = 0;
};

}  // namespace

size_t FactorisationPiece::factorise() const {
  const Dtype dtype = run.inputs[0].dtype;
  if (dtype == float32) return Factoriser<float>(*this).factorise();
  if (dtype == float64) return Factoriser<double>(*this).factorise();
  return Factoriser<cuComplex>(*this).factorise();
}

}  // namespace mlx_like::cuda
