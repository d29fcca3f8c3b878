#include <algorithm>
#include <bit>
#include <catch2/catch.hpp>
#include <cmath>
#include <complex>
#include <cstring>
#include <vector>

#include "mlx_like/base/element.h"
#include "mlx_like/base/scalar_reductions.h"

namespace mlx_like {
namespace {

using scalar::kInfinity;
using scalar::kNan;

/// Special values, a sweep over all magnitudes, and many values where the functions bend.
const std::vector<float>& probes() {
  static const std::vector<float> values = [] {
    std::vector<float> all = {0,         1,      2,         0.5f,           88.7f,
                              88.8f,     103.9f, 0x1p-149f, 0x1.fffffep-1f, 0x1.fffffep127f,
                              kInfinity, kNan};
    for (uint32_t bits = 1; bits < 0x7F800000; bits += 200003) {
      all.push_back(std::bit_cast<float>(bits));
    }
    for (int i = 1; i < 10000; ++i) all.push_back(static_cast<float>(i) * 0.00111f);
    for (int i = 1; i < 2000; ++i) all.push_back(1 - static_cast<float>(i) * 0x1p-24f);
    for (size_t i = all.size(); i-- > 0;) all.push_back(-all[i]);
    return all;
  }();
  return values;
}

/// NaN, infinities and the sign of zero have to be exactly right.
double ulps_between(float got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(got) || std::isnan(exact)) return std::isnan(got) == std::isnan(exact) ? 0 : 1e9;
  if (std::signbit(got) != std::signbit(exact)) return 1e9;
  if (std::isinf(rounded) || exact == 0) return got == rounded ? 0 : 1e9;
  return std::abs(got - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

void check_accuracy(const char* name, float (*function)(float), double (*exact)(double)) {
  double worst = 0;
  float worst_input = 0;
  for (const float x : probes()) {
    const double error = ulps_between(function(x), exact(x));
    if (error > worst) worst = error, worst_input = x;
  }
  CAPTURE(name, worst_input);
  CHECK(worst <= 4);
}

template <class Half>
void check_rounding(uint16_t largest) {
  int wrong = 0;
  for (uint16_t bits = 0; bits < largest; ++bits) {
    const float low = std::bit_cast<Half>(bits);
    const float high = std::bit_cast<Half>(static_cast<uint16_t>(bits + 1));
    const float middle = low + (high - low) / 2;
    wrong += Half(low).bits != bits || Half(-low).bits != (bits | 0x8000);
    wrong += Half(middle).bits != bits + bits % 2;
    wrong += Half(std::nextafter(middle, low)).bits != bits;
    wrong += Half(std::nextafter(double{middle}, double{low})).bits != bits;
    wrong += Half(std::nextafter(double{middle}, double{high})).bits != bits + 1;
  }
  CHECK(wrong == 0);
  CHECK(float(Half(1e300)) == kInfinity);
  CHECK(float(Half(-kInfinity)) == -kInfinity);
  CHECK(std::isnan(float(Half(std::bit_cast<float>(0x7F800001)))));
}

TEST_CASE("half types round once, to the nearest even value") {
  check_rounding<float16_t>(0x7BFF);
  check_rounding<bfloat16_t>(0x7F7F);
  CHECK(float(std::bit_cast<float16_t>(uint16_t{1})) == 0x1p-24f);
  CHECK(float(float16_t(65519)) == 65504);
  CHECK(float(float16_t(65520)) == kInfinity);
  const int64_t just_past_a_tie = (int64_t{1} << 60) + (int64_t{1} << 52) + 1;
  CHECK(float(bfloat16_t(just_past_a_tie)) == 0x1.02p60f);
  CHECK(float(bfloat16_t(-just_past_a_tie)) == -0x1.02p60f);
}

TEST_CASE("float32 functions are within 4 ulp, with the right special values") {
  check_accuracy("exp", scalar::exp, std::exp);
  check_accuracy("expm1", scalar::expm1, std::expm1);
  check_accuracy("log", scalar::log, std::log);
  check_accuracy("log2", scalar::log2, std::log2);
  check_accuracy("log10", scalar::log10, std::log10);
  check_accuracy("log1p", scalar::log1p, std::log1p);
  check_accuracy("sin", scalar::sin, std::sin);
  check_accuracy("cos", scalar::cos, std::cos);
  check_accuracy("tanh", scalar::tanh, std::tanh);
  check_accuracy("erf", scalar::erf, std::erf);
  check_accuracy("erfc", scalar::erfc, std::erfc);
  check_accuracy("erfinv", scalar::erfinv, scalar::erfinv);
  check_accuracy("rsqrt", scalar::rsqrt, [](double x) { return 1 / std::sqrt(x); });
  check_accuracy("sigmoid", scalar::sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); });
}

TEST_CASE("logarithms of their base's powers are exact") {
  for (int n = -149; n < 128; ++n)
    CHECK(scalar::log2(std::ldexp(1.0f, n)) == static_cast<float>(n));
  for (int n = 0; n <= 10; ++n) {
    CHECK(scalar::log10(static_cast<float>(std::pow(10.0, n))) == static_cast<float>(n));
  }
}

TEST_CASE("float32 power is all but correctly rounded, with C's special values") {
  for (const float y : {0.0f, 1.0f, 2.0f, 3.0f, -1.0f, -2.0f, 0.5f, -0.3f, 77.7f, 1e6f, 0x1p24f - 1,
                        1e30f, 1e-40f, kInfinity, -kInfinity, kNan}) {
    double worst = 0;
    for (const float x : probes()) {
      worst = std::max(worst, ulps_between(scalar::power(x, y), std::pow(double{x}, double{y})));
    }
    CAPTURE(y);
    CHECK(worst < 0.51);
  }
}

TEST_CASE("float64 erfinv inverts erf, far into the tail") {
  for (const double x : {1e-300, 1e-9, 0.1, 0.499, 0.5, 0.9}) {
    CHECK(std::erf(scalar::erfinv(-x)) == Approx(-x).epsilon(1e-15));
  }
  for (int bits = 2; bits <= 53; ++bits) {
    const double tail = std::ldexp(1.0, -bits);
    CHECK(std::erfc(scalar::erfinv(1 - tail)) == Approx(tail).epsilon(2e-14));
  }
  CHECK(scalar::erfinv(-1.0) == -kInfinity);
  CHECK(std::isnan(scalar::erfinv(1.5)));
}

TEST_CASE("logaddexp neither overflows nor loses its infinities") {
  CHECK(scalar::logaddexp(1000.0f, 1000.0f) == Approx(1000 + std::log(2.0)));
  CHECK(scalar::logaddexp(-kInfinity, -kInfinity) == -kInfinity);
  CHECK(scalar::logaddexp(kInfinity, kInfinity) == kInfinity);
  CHECK(scalar::logaddexp(-kInfinity, 3.0f) == 3);
  CHECK(std::isnan(scalar::logaddexp(kNan, 3.0f)));
}

TEST_CASE("complex functions agree with the standard library's, on the branch cuts too") {
  using Exact = std::complex<double>;
  const auto check = [](const char* name, complex64_t (*function)(complex64_t), auto exact) {
    double worst = 0;
    for (const float re : {-30.0f, -2.0f, -0.5f, 1e-4f, 0.75f, 3.0f}) {
      for (const float im : {-4.0f, -0.25f, -0.0f, 0.0f, 1e-4f, 1.5f}) {
        const complex64_t got = function({re, im});
        const Exact expected = exact(Exact(re, im));
        worst = std::max(std::abs(Exact(got.real(), got.imag()) / expected - 1.0), worst);
      }
    }
    CAPTURE(name);
    CHECK(worst < 2e-7);
  };
#define CHECK_COMPLEX(name, expression) \
  check(#name, scalar::name, [](Exact z) { return expression; })
  CHECK_COMPLEX(sqrt, std::sqrt(z));
  CHECK_COMPLEX(rsqrt, 1.0 / std::sqrt(z));
  CHECK_COMPLEX(sign, z / std::abs(z));
  CHECK_COMPLEX(exp, std::exp(z));
  CHECK_COMPLEX(log2, std::log(z) / std::log(2.0));
  CHECK_COMPLEX(log10, std::log10(z));
  CHECK_COMPLEX(log1p, std::log(1.0 + z));
  CHECK_COMPLEX(sin, std::sin(z));
  CHECK_COMPLEX(cos, std::cos(z));
  CHECK_COMPLEX(tan, std::tan(z));
  CHECK_COMPLEX(sinh, std::sinh(z));
  CHECK_COMPLEX(cosh, std::cosh(z));
  CHECK_COMPLEX(tanh, std::tanh(z));
  CHECK_COMPLEX(arcsin, std::asin(z));
  CHECK_COMPLEX(arccos, std::acos(z));
  CHECK_COMPLEX(arctan, std::atan(z));
  CHECK_COMPLEX(arcsinh, std::asinh(z));
  CHECK_COMPLEX(arccosh, std::acosh(z));
  CHECK_COMPLEX(arctanh, std::atanh(z));
#undef CHECK_COMPLEX
  CHECK(scalar::abs(complex64_t(0x3p100f, 0x4p100f)) == 0x5p100f);
  CHECK(scalar::divide<complex64_t>({-5, 10}, {3, 4}) == complex64_t(1, 2));
  CHECK(scalar::power<complex64_t>({1, 2}, 2) == complex64_t(-3, 4));
  CHECK(scalar::less<complex64_t>({1, 9}, {2, 0}));
  CHECK(scalar::less<complex64_t>({1, 0}, {1, 9}));
}

TEST_CASE("division rounds down, and is defined for every pair of integers") {
  CHECK(scalar::floor_divide(-7, 2) == -4);
  CHECK(scalar::remainder(-7, 2) == 1);
  CHECK(scalar::remainder(7, -2) == -1);
  CHECK(scalar::floor_divide(7, 0) == 0);
  CHECK(scalar::remainder(7U, 0U) == 0);
  CHECK(scalar::floor_divide(INT32_MIN, -1) == INT32_MIN);
  CHECK(scalar::remainder<int64_t>(INT64_MIN, -1) == 0);
  CHECK(scalar::floor_divide(1.0, 0.1) == 9);
  CHECK(scalar::floor_divide(-1.0f, kInfinity) == -1);
  CHECK(scalar::floor_divide(-1.0f, 0.0f) == -kInfinity);
  CHECK(scalar::remainder(-7.5f, 2.0f) == 0.5f);
  CHECK(std::signbit(scalar::remainder(4.0f, -2.0f)));
}

TEST_CASE("integers wrap, and odd shifts and powers have defined values") {
  CHECK(scalar::add(INT32_MAX, 1) == INT32_MIN);
  CHECK(scalar::multiply<uint16_t>(65535, 65535) == 1);
  CHECK(scalar::abs(INT32_MIN) == INT32_MIN);
  CHECK(scalar::left_shift(1, 32) == 0);
  CHECK(scalar::left_shift<int8_t>(1, -1) == 0);
  CHECK(scalar::right_shift(-8, 40) == -1);
  CHECK(scalar::right_shift(8U, 32U) == 0);
  CHECK(scalar::power(3, 5) == 243);
  CHECK(scalar::power(2, -1) == 0);
  CHECK(scalar::power(-1, -3) == -1);
  CHECK(scalar::add(true, true));
  CHECK_FALSE(scalar::subtract(true, true));
  CHECK(scalar::subtract(false, true));
}

TEST_CASE("a float cast to an integer truncates and saturates, and NaN gives zero") {
  CHECK(scalar::cast<int32_t>(-2.9f) == -2);
  CHECK(scalar::cast<int32_t>(0x1p31f) == INT32_MAX);
  CHECK(scalar::cast<int64_t>(-kInfinity) == INT64_MIN);
  CHECK(scalar::cast<uint64_t>(0x1p63) == uint64_t{1} << 63);
  CHECK(scalar::cast<uint32_t>(1e20) == UINT32_MAX);
  CHECK(scalar::cast<uint64_t>(kNan) == 0);
  CHECK(scalar::cast<uint8_t>(-1.5f) == 255);
  CHECK(scalar::cast<uint8_t>(300.0f) == 44);
  CHECK(scalar::cast<uint32_t>(-1.5f) == UINT32_MAX);
  CHECK(scalar::cast<bool>(complex64_t(0, 1)));
  CHECK(scalar::round(2.5f) == 2);
}

TEST_CASE("convert reads elements at any alignment") {
  const double values[3] = {1.5, -2, 70000};
  std::byte unaligned[sizeof values + 1];
  std::memcpy(unaligned + 1, values, sizeof values);
  float16_t halves[3];
  convert(unaligned + 1, float64, halves, float16, 3);
  CHECK(std::vector<float>(halves, halves + 3) == std::vector<float>{1.5f, -2, kInfinity});
}

TEST_CASE("extremes propagate NaN, and their position is the first") {
  CHECK(std::isnan(scalar::maximum(kNan, 1.0f)));
  CHECK(std::isnan(scalar::maximum(1.0f, kNan)));
  CHECK(std::isnan(scalar::minimum(1.0f, kNan)));
  CHECK(scalar::Max::identity<int8_t>() == -128);
  CHECK(scalar::Min::identity<uint64_t>() == UINT64_MAX);
  CHECK(scalar::Min::identity<bool>());
  CHECK(scalar::ArgMin::is_better(kNan, 9, -kInfinity, 0));
  CHECK_FALSE(scalar::ArgMax::is_better(kNan, 9, kNan, 3));
  CHECK(scalar::ArgMax::is_better(1.0f, 2, 1.0f, 3));
  CHECK(scalar::ArgMax::is_better(-kInfinity, 7, scalar::ArgMax::identity<float>(),
                                  scalar::kNoPosition));
}

TEST_CASE("an index counts from the end only if its type is signed") {
  CHECK(scalar::checked_index<int8_t>(-1, 300) == 299);
  CHECK(scalar::checked_index(-6, 5) == -1);
  CHECK(scalar::checked_index(5, 5) == -1);
  CHECK(scalar::checked_index<uint64_t>(UINT64_MAX, 5) == -1);
}

TEST_CASE("threefry gives the algorithm's published test vectors") {
  CHECK(scalar::threefry<uint64_t>(0, 0) == 0x99BA4EFE'6B200159);
  CHECK(scalar::threefry<uint64_t>(0x03707344'13198A2E, 0x85A308D3'243F6A88) ==
        0x483DF7A0'C4923A9C);
}

}  // namespace
}  // namespace mlx_like
