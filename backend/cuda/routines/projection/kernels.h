#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backend/cuda/jit/kernel.h"
#include "backend/cuda/routines/projection/neighbour.h"
#include "backend/cuda/routines/projection/source.h"

namespace mlx_like::cuda::projection {

/// Runs a step with our own kernels: one for the product, and perhaps one that groups the rows
/// before it, or one that adds the parts of k after it.
class Kernels {
 public:
  Kernels(Gpu& gpu, const ProductStep& step);

  /// Whether the product's kernel runs the step's prologue too. It always runs the epilogue.
  bool takes_prologue(const Choice& choice, const Arguments& arguments) const;
  static size_t scratch_bytes(const Job& job, const Choice& choice);
  void warm(const Job& job, const Choice& choice, const Arguments& arguments);
  /// The sources of all that `launch` would need.
  std::vector<std::string> sources(const Job& job, const Choice& choice,
                                   const Arguments& arguments) const;
  void launch(const Job& job, const Choice& choice, const Launch& launch);

 private:
  /// All that tells the step's kernels apart.
  struct Key {
    Kind kind;
    std::optional<Fit> prologue = {}, epilogue = {};
    /// Of the vectors in which results are stored, and partial sums if there are any.
    int width = 1, partial_width = 0;

    bool operator==(const Key&) const = default;
  };

  struct Known {
    Key key;
    std::shared_ptr<Kernel> product, merging;
  };

  std::optional<Fit> fit_prologue(const Choice& choice, const Arguments& arguments) const;
  Key key_of(const Job& job, const Choice& choice, const Arguments& arguments) const;
  /// The product's, and then that of the kernel that merges its parts, if it has any.
  std::vector<std::string> sources(const Job& job, const Key& key) const;
  const Known& find(const Job& job, const Choice& choice, const Arguments& arguments);
  bool are_weights_settled(const Launch& launch) const;
  void launch_split(const Job& job, const Choice& choice, const Known& known, Parameters parameters,
                    const Launch& launch);
  /// The bytes of a WithNeighbours, until the next call.
  std::vector<uint64_t>& with_neighbours(const Parameters& parameters, bool has_prologue,
                                         bool has_epilogue, const Launch& launch);

  Gpu& gpu_;
  const ProductStep& step_;
  std::optional<Neighbour> prologue_, epilogue_;
  std::vector<Known> known_;
  std::shared_ptr<Kernel> grouping_;
  std::vector<uint64_t> words_;
};

}  // namespace mlx_like::cuda::projection
