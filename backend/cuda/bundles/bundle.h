// Between the products of a layer lie a few small steps, whose launches cost more than their work.
// A bundle is one kernel for all of them. Independent steps take different blocks of a launch, and
// dependent ones of one block each take turns in the same block. Any others need another launch.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/cuda/launch/launcher.h"

namespace mlx_like::cuda {

/// Cuts the steps into bundles and single steps. A bundle has a kernel of its own to compile, so
/// only a sequence that recurs becomes one.
std::vector<std::span<const Step>> find_bundles(std::span<const Step> steps);

/// `singles` has each step's own launcher, for when it is large. The steps outlive it.
std::unique_ptr<Launcher> make_bundle_launcher(const Target& target, std::span<const Step> steps,
                                               std::vector<std::unique_ptr<Launcher>> singles);

}  // namespace mlx_like::cuda
