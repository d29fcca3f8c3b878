#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "backend/cuda/driver/device.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/launch/size_watch.h"
#include "backend/cuda/libraries/matmul.h"
#include "backend/cuda/routines/projection/kernels.h"
#include "backend/cuda/routines/projection/tiling.h"
#include "backend/cuda/routines/projection/unpacking.h"
#include "backend/cuda/routines/routines.h"
#include "mlx_like/base/hash.h"

namespace mlx_like::cuda {
namespace projection {
namespace {

uint64_t hash_of(const Job& job, const std::vector<std::string>& sources) {
  Hasher hasher;
  for (const std::string& source : sources) hasher.add(std::hash<std::string>()(source));
  for (const Problem& p : job.products) hasher.add(p.n, p.k, p.matrices);
  return hasher.value();
}

/// Runs a step in one kernel where the chosen family can, and otherwise part by part.
class ProductLauncher final : public Launcher {
 public:
  ProductLauncher(const Target& target, ProductStep step)
      : target_(target),
        machine_{target.gpu.card(), target.multiprocessors},
        step_(std::move(step)),
        kernels_(target.gpu, step_) {}

  size_t scratch_bytes(const Arguments& arguments) override {
    size_t most = 0;
    in_order(
        arguments, [&](Launcher& part) { most = std::max(most, part.scratch_bytes(arguments)); },
        [&](const Job& job, const Choice& choice) {
          most = std::max(most, Kernels::scratch_bytes(job, choice));
        });
    return most;
  }

  void warm(const Arguments& arguments) override {
    in_order(
        arguments, [&](Launcher& part) { part.warm(arguments); },
        [&](const Job& job, const Choice& choice) { kernels_.warm(job, choice, arguments); });
  }

  bool can_replay() const override { return !may_call_library(step_.options); }

  bool launch(const Launch& launch) override {
    Launch unsignalled = launch;
    unsignalled.signal = {};
    in_order(
        launch.arguments, [&](Launcher& part) { part.launch(unsignalled); },
        [&](const Job& job, const Choice& choice) { kernels_.launch(job, choice, unsignalled); });
    int64_t size = launch.arguments[step_.m] * launch.arguments[step_.weights[0].n];
    for (const Param extent : step_.batch) size *= launch.arguments[extent];
    if (sizes_.sees_first_change(size)) speculate(launch.arguments);
    return false;
  }

  void speculate(const Arguments& arguments) override {
    if (step_.options.selection == Selection::strided) return;
    const Job present(step_, arguments);
    if (!can_tile(present) || present.reduced_products > 0) return;
    if (step_.prologue) launcher_for(*step_.prologue, prologue_).speculate(arguments);
    bool is_first = true, meets_library = false;
    for (const Job& job : jobs_of_other_sizes(present)) {
      const Choice choice = choose(job, machine_);
      if (choice.kind.family == Family::library && !std::exchange(meets_library, true))
        speculate_on_library(job, arguments);
      if (choice.kind.family != Family::tiles) continue;
      const std::vector<std::string> sources = kernels_.sources(job, choice, arguments);
      if (std::exchange(is_first, false) &&
          !Kernel::should_speculate(target_.gpu, hash_of(job, sources))) {
        return;
      }
      for (const std::string& source : sources) Kernel::speculate(target_.gpu, source);
    }
  }

 private:
  void speculate_on_library(const Job& job, const Arguments& arguments) {
    const Problem& p = job.first();
    Kernel::speculate(target_.gpu, unpacking_source(p.options.format, p.dtype));
    if (step_.epilogue) launcher_for(*step_.epilogue, epilogue_).speculate(arguments);
  }

  /// Visits the parts that have launchers of their own, and the job if it goes to `kernels_`.
  template <class VisitPart, class VisitJob>
  void in_order(const Arguments& arguments, const VisitPart& visit_part,
                const VisitJob& visit_job) {
    if (matmul_) return around_matmul(visit_part);
    const Job job(step_, arguments);
    const Choice choice = choose(job, machine_);
    if (choice.kind.family == Family::matmul) {
      matmul_ = make_matmul_launcher(target_, step_);
      return around_matmul(visit_part);
    }
    if (step_.prologue && !kernels_.takes_prologue(choice, arguments))
      visit_part(launcher_for(*step_.prologue, prologue_));

    const bool is_library = choice.kind.family == Family::library;
    const bool is_plain = step_.weights.size() == 1 && !step_.epilogue;
    if (choice.fuses() || (is_plain && !is_library)) return visit_job(job, choice);
    auto& launchers = is_library ? by_library_ : one_by_one_;
    for (size_t i = 0; i < step_.weights.size(); ++i) {
      if (i == launchers.size()) {
        launchers.push_back(
            is_library ? make_unpacking_launcher(target_, step_, i)
                       : std::make_unique<ProductLauncher>(target_, single_product(step_, i)));
      }
      visit_part(*launchers[i]);
    }
    if (step_.epilogue) visit_part(launcher_for(*step_.epilogue, epilogue_));
  }

  template <class VisitPart>
  void around_matmul(const VisitPart& visit_part) {
    if (step_.prologue) visit_part(launcher_for(*step_.prologue, prologue_));
    visit_part(*matmul_);
    if (step_.epilogue && bias_of(step_) == nullptr)
      visit_part(launcher_for(*step_.epilogue, epilogue_));
  }

  Launcher& launcher_for(const FusedStep& step, std::unique_ptr<Launcher>& known) const {
    if (!known) known = make_launcher(target_, step);
    return *known;
  }

  const Target target_;
  const Machine machine_;
  const ProductStep step_;
  Kernels kernels_;
  SizeWatch sizes_;
  std::unique_ptr<Launcher> prologue_, epilogue_;
  /// That family goes by the options alone, so once it is chosen it serves every run.
  std::unique_ptr<Launcher> matmul_;
  std::vector<std::unique_ptr<Launcher>> by_library_, one_by_one_;
};

}  // namespace
}  // namespace projection

std::unique_ptr<Launcher> make_launcher(const Target& target, const ProductStep& step) {
  return std::make_unique<projection::ProductLauncher>(target, step);
}

}  // namespace mlx_like::cuda
