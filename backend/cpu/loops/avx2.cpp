#include "backend/cpu/loops/installer.h"

namespace mlx_like::cpu {
namespace {

struct Avx2 {
  static constexpr bool kIsBaseline = false;

  template <auto kLoop, class... Args>
  [[gnu::target("avx2"), gnu::flatten, gnu::noinline]] static void run(Args... args) {
    kLoop(args...);
  }
};

}  // namespace

void install_avx2_loops(Loops& loops) { Installer<Avx2>::install(loops); }

}  // namespace mlx_like::cpu
