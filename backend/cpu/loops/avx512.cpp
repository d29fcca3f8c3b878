#include "backend/cpu/loops/installer.h"

namespace mlx_like::cpu {
namespace {

struct Avx512 {
  static constexpr bool kIsBaseline = false;

  template <auto kLoop, class... Args>
  [[gnu::target("avx512f,avx512vl,avx512bw,avx512dq"), gnu::flatten, gnu::noinline]] static void
  run(Args... args) {
    kLoop(args...);
  }
};

}  // namespace

void install_avx512_loops(Loops& loops) { Installer<Avx512>::install(loops); }

}  // namespace mlx_like::cpu
