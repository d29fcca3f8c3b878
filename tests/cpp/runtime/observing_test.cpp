#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>

#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using Catch::Contains;

TEST_CASE("a trace names its host calls, whatever bytes their names have") {
  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / concat("mlx_like-trace-", getpid(), ".json");
  TraceScope scope(path);
  const auto copy = [](const std::vector<array>& inputs) { return inputs; };
  host_call(copy, {ones({2})}, {{2}}, {float32}, {}, "say \"hi\" \xff")[0].eval();
  scope.finish();
  std::ifstream file(path);
  const std::string text(std::istreambuf_iterator<char>(file), {});
  std::filesystem::remove(path);
  CHECK_THAT(text, Contains(R"(say \"hi\")") && !Contains("\xff"));
}

TEST_CASE("explain names the fused ops, and runs nothing") {
  const array y = tanh(counting({4}) * 2.0f);
  CHECK_THAT(explain({y}), Contains("tanh") && Contains("multiply"));
  CHECK_FALSE(y.is_ready());
}

TEST_CASE("the debug mode stops at the op that makes the first NaN") {
  struct Debugging {
    Debugging() { set_debug(true, /*stop_at_nan=*/true); }
    ~Debugging() { set_debug(false); }
  } const debugging;
  const array y = exp(log(full({2}, -1.0f)));
  CHECK_THROWS_WITH(y.eval(), Contains("log") && Contains("NaN"));
}
