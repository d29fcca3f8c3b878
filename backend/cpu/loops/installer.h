#pragma once

#include <type_traits>

#include "backend/cpu/loops/elementwise.h"
#include "backend/cpu/loops/loops.h"
#include "backend/cpu/loops/movers.h"
#include "backend/cpu/loops/reducers.h"
#include "mlx_like/base/element.h"

namespace mlx_like::cpu {

/// Fills a table with the loops of one instruction set.
///
/// `Target::run<loop>` is that loop, inlined into a function that has the set's attribute. A flag
/// for the whole file would also mark shared inline functions, and the linker could then pick
/// those for a CPU that lacks the set. Only the baseline has every loop.
template <class Target>
class Installer {
 public:
  static void install(Loops& loops) {
#define MLX_LIKE_OP(name, ...) \
  install_op<Op::name>(loops, [](auto... x) { return scalar::name(x...); });
#include "mlx_like/base/elementwise.def"
#undef MLX_LIKE_OP
    for_each_type([&]<class T>() {
      for_each_type([&]<class To>() { install_cast<T, To>(loops); });
      install_reducers<T>(loops);
      if constexpr (is_unsigned(dtype_of<T>)) install_movers<T>(loops.of_size(sizeof(T)));
    });
  }

 private:
  template <class Visitor>
  static void for_each_type(const Visitor& visitor) {
    for (int dtype = 0; dtype < kDtypeCount; ++dtype) {
      with_element_type(static_cast<Dtype>(dtype), visitor);
    }
  }

  /// The type whose loop serves T, where the sign of an integer makes no difference.
  template <class T, bool kSignless = true>
  using Signless = typename std::conditional_t<kSignless && scalar::kIsInteger<T>,
                                               std::make_unsigned<T>, std::type_identity<T>>::type;

  static constexpr bool is_among(auto value, auto... choices) {
    return ((value == choices) || ...);
  }

  static constexpr bool ignores_sign(Op op) {
    using enum Op;
    return is_among(op, negative, add, subtract, multiply, equal, not_equal, bitwise_invert,
                    bitwise_and, bitwise_or, bitwise_xor, left_shift);
  }

  static constexpr bool vectorises(Op op, Dtype dtype) {
    using enum Op;
    if (is_complex(dtype)) return false;
    if (info(op).cost == OpInfo::Cost::cheap || is_among(op, sqrt, rsqrt, threefry)) return true;
    return dtype == float32 && is_among(op, exp, expm1, log, log2, log10, log1p, sigmoid, erf, erfc,
                                        erfinv, sin, cos, tanh, power, logaddexp);
  }

  /// Casts and reductions of other dtypes are too rare to be worth their compile time.
  static constexpr bool is_common(Dtype dtype) {
    return is_among(dtype, bool_, uint8, uint32, int32, int64, float32, float64);
  }

  template <Op kOp, class Function>
  static void install_op(Loops& loops, Function) {
    for_each_type([&]<class T>() {
      constexpr Dtype kDtype = dtype_of<T>;
      if constexpr (info(kOp).accepts(kDtype) && !is_half(kDtype) &&
                    (Target::kIsBaseline || vectorises(kOp, kDtype))) {
        using U = Signless<T, ignores_sign(kOp)>;
        OpLoops& entry = loops.op(kOp, kDtype);
        if constexpr (kDtype == float32 && is_among(kOp, Op::sin, Op::cos)) {
          entry.general = Target::template run<sinusoid<kOp == Op::sin ? 0 : 1>>;
        } else if constexpr (info(kOp).arity == 1) {
          entry.general = Target::template run<unary<Function, U>>;
        } else {
          entry.general = Target::template run<binary<Function, U>>;
          if constexpr (kDtype == float32 && info(kOp).cost == OpInfo::Cost::cheap) {
            entry.with_single[0] = Target::template run<binary<Function, U, 0, 1>>;
            entry.with_single[1] = Target::template run<binary<Function, U, 1, 0>>;
          }
        }
      }
    });
  }

  template <class From, class To>
  static void install_cast(Loops& loops) {
    constexpr Dtype kFrom = dtype_of<From>;
    constexpr Dtype kTo = dtype_of<To>;
    constexpr bool kExists = kFrom != kTo && (!is_half(kFrom) || kTo == float32);
    constexpr bool kCommon = (is_common(kFrom) && is_common(kTo)) || is_among(float32, kFrom, kTo);
    if constexpr (kExists && (Target::kIsBaseline || kCommon)) {
      using Source = std::conditional_t<kFrom == bool_, uint8_t, From>;
      loops.cast(kFrom, kTo) =
          Target::template run<unary<CastTo<Signless<To, !is_inexact(kFrom)>>, Source>>;
    }
  }

  template <class Kernels>
  static Reducer reducer_of() {
    return {Target::template run<Kernels::fold_rows>, Target::template run<Kernels::fold_columns>,
            Target::template run<Kernels::merge>};
  }

  template <class T>
  static void install_reducers(Loops& loops) {
    constexpr Dtype kDtype = dtype_of<T>;
    if constexpr (!is_half(kDtype) && (Target::kIsBaseline || is_common(kDtype))) {
      using U = Stored<T>;
      using Max = ValueReducer<scalar::Max, U>;
      using Min = ValueReducer<scalar::Min, U>;
      using Sum = std::conditional_t<kDtype == bool_, Max, ValueReducer<scalar::Sum, Signless<U>>>;
      using Prod =
          std::conditional_t<kDtype == bool_, Min, ValueReducer<scalar::Prod, Signless<U>>>;
      loops.reducer(Reduction::sum, kDtype) = reducer_of<Sum>();
      loops.reducer(Reduction::prod, kDtype) = reducer_of<Prod>();
      loops.reducer(Reduction::max, kDtype) = reducer_of<Max>();
      loops.reducer(Reduction::min, kDtype) = reducer_of<Min>();
      if constexpr (Target::kIsBaseline || kDtype == float32) {
        constexpr Reducer::Fold kLargest = Target::template run<Max::fold_rows>;
        constexpr Reducer::Fold kSmallest = Target::template run<Min::fold_rows>;
        loops.reducer(Reduction::argmax, kDtype) =
            reducer_of<PositionReducer<scalar::ArgMax, U, kLargest>>();
        loops.reducer(Reduction::argmin, kDtype) =
            reducer_of<PositionReducer<scalar::ArgMin, U, kSmallest>>();
      }
    }
  }

  template <class Word>
  static void install_movers(Movers& movers) {
    movers.copy = Target::template run<copy_plane<Word>>;
    movers.select = Target::template run<select<Word>>;
    if constexpr (Target::kIsBaseline) movers.gather = gather<Word>;
  }
};

}  // namespace mlx_like::cpu
