// Between the products of a layer lie a few small steps, whose launches cost more than their work.
// A bundle is one kernel for all of them. Independent steps take different blocks of a launch, and
// dependent ones of one block each take turns in the same block. Any others need another launch.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/launch/launcher.h"
#include "backend/cuda/launch/size_watch.h"

namespace mlx_like::cuda {

/// A sequence that is no bundle, since its segment has it only once. A long prompt has a segment
/// for each layer, but a short one has them all in one, and then needs the bundle.
class LoneSequence {
 public:
  /// The steps outlive it. Those of one plan that would make equal bundles have equal kinds.
  LoneSequence(std::span<const Step> steps, uint64_t kind) : steps_(steps), kind_(kind) {}

  /// Speculates on the bundle once it has changed in size, if it has in another segment too.
  void watch_size(const Target& target, const Arguments& arguments);

 private:
  std::span<const Step> steps_;
  uint64_t kind_;
  SizeWatch sizes_;
};

struct Bundling {
  /// All the steps, as bundles and single steps.
  std::vector<std::span<const Step>> units;
  std::vector<LoneSequence> lone_sequences;
};

/// A bundle has a kernel of its own to compile, so only a sequence that recurs becomes one.
Bundling find_bundles(std::span<const Step> steps);

/// `singles` has each step's own launcher, for when it is large. The steps outlive it.
std::unique_ptr<Launcher> make_bundle_launcher(const Target& target, std::span<const Step> steps,
                                               std::vector<std::unique_ptr<Launcher>> singles);

}  // namespace mlx_like::cuda
