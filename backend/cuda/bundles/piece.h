#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/jit/grid.h"
#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// A step as a part of a bundle's kernel: a fused step, a sort, or a scatter that assigns.
class Piece {
 public:
  /// What a run's parameters make of it.
  struct Fit {
    /// That of a small problem, whatever the size of this one.
    Variant variant;
    /// Null unless the piece can run this problem.
    std::optional<Grid> grid;
    int64_t points = 0;
    bool is_small = false;
  };

  /// Equal for steps that make equal pieces. Null for one that makes none.
  static std::optional<uint64_t> kind_of(const Step& step);
  /// The step outlives it.
  static std::unique_ptr<Piece> of(const Target& target, const Step& step);

  virtual ~Piece() = default;

  virtual Fit fit(const Arguments& arguments) const = 0;
  /// The file of kernels/ that it needs.
  virtual const char* header() const = 0;
  /// The members of its struct (kernels/common/bundle.cuh).
  virtual std::string text(const Variant& variant) const = 0;
  virtual void append_parameters(const Arguments& arguments, std::vector<uint64_t>& words) = 0;
};

template <class Parameters>
void append_words(const Parameters& parameters, std::vector<uint64_t>& words) {
  const auto own = std::bit_cast<std::array<uint64_t, sizeof(Parameters) / 8>>(parameters);
  words.insert(words.end(), own.begin(), own.end());
}

}  // namespace mlx_like::cuda
