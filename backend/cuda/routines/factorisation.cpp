// Cuts a batch into pieces: many small matrices for a batched form, or else one matrix each.
#include <algorithm>

#include "backend/cuda/routines/factorisation_piece.h"
#include "backend/cuda/routines/routines.h"

namespace mlx_like::cuda {
namespace {

int64_t matrices_in_piece(const RoutineRun& run) {
  // The libraries put a batch on an axis of the grid that ends at 65,535, and index it in 32 bits.
  constexpr int64_t kMaxMatrices = 32768;
  constexpr int64_t kMaxElements = 1 << 26;
  // The general Hermitian solver wants much workspace for each matrix.
  constexpr int64_t kMaxHermitianMatrices = 128;
  // A batched form gives a matrix about one block, so larger ones pay only if there are many.
  constexpr int kSmall = 128;
  constexpr int kMedium = 512;
  constexpr int64_t kMany = 16;

  const FactorisationExtents size(run);
  const int longer = std::max(size.m, size.n);
  const int64_t most = std::clamp(kMaxElements / size.m / size.n, int64_t{1}, kMaxMatrices);
  const bool pays = size.m <= (size.batch >= kMany ? kMedium : kSmall);
  const bool suits_jacobi = longer <= FactorisationPiece::kMaxJacobiExtent;
  switch (run.options<FactorisationOptions>().kind) {
    case Factorisation::lu:
      return pays && size.m == size.n ? most : 1;
    case Factorisation::cholesky:
    case Factorisation::triangular_solve:
      return pays ? most : 1;
    case Factorisation::qr:
      return longer <= kSmall ? most : 1;
    case Factorisation::eigh:
      return suits_jacobi ? most : std::min(most, kMaxHermitianMatrices);
    case Factorisation::svd:
      return suits_jacobi ? most : 1;
    case Factorisation::pseudo_inverse:
    case Factorisation::determinant:
      return most;
    case Factorisation::eig:
      break;
  }
  return 1;
}

class FactorisationLauncher final : public Launcher {
 public:
  FactorisationLauncher(Gpu& gpu, const RoutineStep& step)
      : gpu_(gpu), step_(step), kernels_(gpu, step.inputs[0].dtype) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    const RoutineRun run(step_, arguments);
    if (run.inputs[0].shape == measured_shape_) return measured_bytes_;
    const SolverLease lease(gpu_);
    const auto measure = [&](int64_t count) {
      return count == 0 ? 0 : piece(run, 0, count, lease, nullptr).factorise();
    };
    const int64_t batch = FactorisationExtents(run).batch;
    const int64_t whole = std::min(matrices_in_piece(run), batch);
    measured_bytes_ = std::max(measure(whole), measure(batch % whole));
    measured_shape_ = run.inputs[0].shape;
    return measured_bytes_;
  }

  bool launch(const Launch& launch) override {
    const RoutineRun run(step_, launch.arguments);
    const SolverLease lease(gpu_, launch.stream);
    const int64_t batch = FactorisationExtents(run).batch;
    const int64_t whole = matrices_in_piece(run);
    for (int64_t first = 0; first < batch; first += whole) {
      piece(run, first, std::min(whole, batch - first), lease, &launch).factorise();
    }
    return false;
  }

 private:
  FactorisationPiece piece(const RoutineRun& run, int64_t first, int64_t count,
                           const SolverLease& lease, const Launch* launch) {
    return {run, first, static_cast<int>(count), lease.handles(), kernels_, launch};
  }

  Gpu& gpu_;
  const RoutineStep& step_;
  FactorisationKernels kernels_;
  Shape measured_shape_;
  size_t measured_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Launcher> make_factorisation_launcher(const Target& target,
                                                      const RoutineStep& step) {
  return std::make_unique<FactorisationLauncher>(target.gpu, step);
}

}  // namespace mlx_like::cuda
