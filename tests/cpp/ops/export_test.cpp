#include "mlx_like/io/export.h"

#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>

#include "mlx_like/base/error.h"
#include "mlx_like/ops/operators.h"

using namespace mlx_like;

namespace {

struct ScratchFile {
  ~ScratchFile() { std::filesystem::remove(path); }
  const std::string path = std::filesystem::temp_directory_path() / concat("export-", getpid());
};

}  // namespace

TEST_CASE("an exported function keeps the arrays that it captures") {
  const ScratchFile file;
  const array weights({2.0f, 3.0f});
  export_function(file.path, [&](const Args& x) { return Args{x[0] * weights}; }, {array(0.0f)});
  const ImportedFunction imported = import_function(file.path);
  CHECK(imported({array(2.0f)})[0].to_vector<float>() == std::vector{4.0f, 6.0f});
  CHECK_THROWS_AS(imported({array(2)}), std::invalid_argument);
}

TEST_CASE("an exporter writes its recordings when its scope ends") {
  const ScratchFile file;
  {
    FunctionExporter record = exporter(
        file.path, [](const Args& x, const Kwargs& named) { return Args{x[0] - named.at("y")}; });
    record({array(0)}, {{"y", array(0)}});
    record({array(0.0f)}, {{"y", array(0)}});
  }
  const ImportedFunction imported = import_function(file.path);
  CHECK(imported({array(5)}, {{"y", array(2)}})[0].item<int>() == 3);
  CHECK(imported({array(2.5f)}, {{"y", array(2)}})[0].item<float>() == 0.5f);
}
