#include "backend/cuda/driver/card.h"

#include <catch2/catch.hpp>

#include "backend/cuda/libraries/cublaslt.h"

namespace mlx_like::cuda {
namespace {

using Catch::Contains;

constexpr Card kA100{80, 166912, 167936, 2048};
constexpr Card kH100{90, 232448, 233472, 2048};

TEST_CASE("a card acts as itself unless it is told otherwise") {
  CHECK(acted_card(kH100, "") == kH100);
}

TEST_CASE("a card that acts as another takes its limits") {
  CHECK(acted_card(kH100, "8.6") == Card{86, 101376, 102400, 1536});
  CHECK(acted_card(kH100, "12.0") == Card{120, 101376, 102400, 1536});
  CHECK(acted_card(kA100, "8.6").compute_capability == 86);
}

TEST_CASE("a card cannot act as an unknown one, or as one that can do more") {
  CHECK_THROWS_WITH(acted_card(kH100, "86"), Contains("8.6 or 12.0, not \"86\""));
  CHECK_THROWS_WITH(acted_card(kA100, "12.0"), Contains("8.0 cannot act as one of 12.0"));
}

TEST_CASE("releases of cuBLASLt that misuse tensor memory are refused on cards that have it") {
  CHECK_THROWS_WITH(check_cublaslt_release(130100, 100), Contains("13.1.0 can give wrong"));
  CHECK_THROWS(check_cublaslt_release(130201, 110));
  CHECK_NOTHROW(check_cublaslt_release(130101, 103));
  CHECK_NOTHROW(check_cublaslt_release(130300, 100));
  for (const int other : {90, 120}) CHECK_NOTHROW(check_cublaslt_release(130100, other));
}

}  // namespace
}  // namespace mlx_like::cuda
