#include "backend/cpu/loops/loops.h"

namespace mlx_like::cpu {

InstructionSet best_instruction_set() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every CPU that has AVX2 has F16C too.
  if (!__builtin_cpu_supports("avx2")) return InstructionSet::baseline;
  const bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return has_avx512 ? InstructionSet::avx512 : InstructionSet::avx2;
#else
  return InstructionSet::baseline;
#endif
}

std::string_view name_of(InstructionSet set) {
  constexpr std::string_view kNames[] = {"baseline", "AVX2", "AVX-512"};
  return kNames[static_cast<int>(set)];
}

Loops make_loops([[maybe_unused]] InstructionSet set) {
  Loops loops;
  install_baseline_loops(loops);
#ifdef __x86_64__
  if (set >= InstructionSet::avx2) install_avx2_loops(loops);
  if (set >= InstructionSet::avx512) install_avx512_loops(loops);
  if (set >= InstructionSet::avx2) install_f16c_loops(loops);
#endif
  return loops;
}

const Loops& best_loops() {
  static const Loops loops = make_loops(best_instruction_set());
  return loops;
}

}  // namespace mlx_like::cpu
