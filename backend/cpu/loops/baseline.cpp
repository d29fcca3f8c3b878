#include "backend/cpu/loops/installer.h"

namespace mlx_like::cpu {
namespace {

struct Baseline {
  static constexpr bool kIsBaseline = true;

  template <auto kLoop, class... Args>
  [[gnu::flatten, gnu::noinline]] static void run(Args... args) {
    kLoop(args...);
  }
};

}  // namespace

void install_baseline_loops(Loops& loops) { Installer<Baseline>::install(loops); }

}  // namespace mlx_like::cpu
