#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/jit/variant.h"
#include "backend/cuda/launch/launcher.h"
#include "mlx_like/runtime/step.h"

namespace mlx_like::cuda::projection {

/// How a block's threads run a prologue or an epilogue.
struct Fit {
  Variant variant;
  /// The threads that share a row.
  int members = 0;

  bool operator==(const Fit&) const = default;
};

/// The prologue or the epilogue of a step, as a part of the product's kernel.
class Neighbour {
 public:
  Neighbour(const ProductStep& step, const FusedStep& own);

  /// Nothing, unless a block of strips can hold all its points at once.
  std::optional<Fit> fit_as_prologue(const Arguments& arguments, int threads) const;
  /// With vectors of at most this width.
  Fit fit_as_epilogue(const Arguments& arguments, int width) const;

  /// These declare the struct Prologue and the struct Epilogue (kernels/projection/neighbours.cuh).
  std::string prologue_text(const Fit& fit) const;
  std::string epilogue_text(const Fit& fit) const;

  /// Its FusedParameters, until the next call.
  std::span<const uint64_t> words(const Launch& launch);

 private:
  const ProductStep& step_;
  const FusedStep& own_;
  const Profile profile_;
  std::vector<uint64_t> words_;
};

}  // namespace mlx_like::cuda::projection
