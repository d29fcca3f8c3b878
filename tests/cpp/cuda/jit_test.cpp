// All of the generated kernels' path that needs no GPU.
#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <set>

#include "backend/cuda/jit/compilation.h"
#include "backend/cuda/jit/grid.h"
#include "backend/cuda/jit/launchers.h"
#include "backend/cuda/jit/source.h"
#include "backend/cuda/kernels/common/parameters.h"
#include "backend/cuda/libraries/split_kernels.h"
#include "backend/cuda/routines/scatter_kernels.h"
#include "backend/cuda/routines/sort_kernels.h"
#include "mlx_like/base/integers.h"
#include "mlx_like/runtime/counters.h"
#include "tests/cpp/cuda/support/step_cases.h"

namespace mlx_like::cuda {
namespace {

namespace fs = std::filesystem;
using namespace testing;

constexpr Capacity kH100{.multiprocessors = 132, .threads_per_multiprocessor = 2048};

/// What a launch on an H100 chooses.
struct Choice {
  explicit Choice(const BoundStep& bound) {
    const auto& step = std::get<FusedStep>(bound.step);
    const Profile profile(*step.program);
    const Arguments arguments = bound.unplaced_arguments();
    const Problem problem(profile, step, arguments);
    variant = choose_variant(problem);
    grid = choose_grid(problem, variant, kH100);
    source = fused_source(*step.program, profile, variant);
  }

  std::string description() const {
    return concat(variant.width == 1 ? "general"
                                     : concat(variant.width, variant.across ? " across" : " along"),
                  variant.transpose_axis >= 0 ? ", transposed" : "",
                  variant.holds_row ? ", held" : "", variant.wide ? ", wide" : "",
                  grid.is_one_block() ? ", one block" : "", grid.blocks_y > 1 ? ", split" : "");
  }

  Variant variant;
  Grid grid;
  std::string source;
};

void check_compiles(const std::set<std::string>& sources, int compute_capability = 90) {
  std::vector<std::shared_ptr<Compilation>> compilations;
  for (const std::string& source : sources) {
    compilations.push_back(
        std::make_shared<Compilation>(source, compute_capability, DiskCache("")));
    Compilation::start_in_background(compilations.back());
  }
  for (const auto& compilation : compilations) CHECK(compilation->cubin().starts_with("\177ELF"));
}

void check_cases(const std::vector<StepCase>& cases) {
  std::set<std::string> sources;
  for (const StepCase& c : cases) {
    INFO(c.name);
    const Choice choice(c.step);
    CHECK(choice.description() == c.variant);
    sources.insert(choice.source);
  }
  check_compiles(sources);
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = fs::temp_directory_path() / "mlx_like_XXXXXX";
    REQUIRE(mkdtemp(name.data()) != nullptr);
    path = name;
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  std::vector<fs::path> files() const {
    std::vector<fs::path> found;
    for (const auto& entry : fs::recursive_directory_iterator(path)) {
      if (entry.is_regular_file()) found.push_back(entry);
    }
    return found;
  }

  fs::path path;
};

uint64_t compilation_count() { return counters().at("compilations"); }

TEST_CASE("elementwise steps get the expected variants, which compile") {
  check_cases(elementwise_cases());
}

TEST_CASE("reducing steps get the expected variants, which compile") {
  check_cases(reduction_cases());
}

TEST_CASE("every op compiles in every dtype") { check_cases(op_cases()); }

TEST_CASE("scatters compile in every dtype and with every combination") {
  std::set<std::string> sources = {narrow_rows_source(), claim_rows_source()};
  for (const Dtype dtype : all_dtypes()) {
    const int number = static_cast<int>(dtype);
    const ScatterVariant variant{static_cast<Combine>(number % 5), dtype, 1 + number % 2,
                                 number % 3 == 0 ? uint32 : int64};
    sources.insert(scatter_source(variant));
    sources.insert(variant.combine == Combine::replace ? assign_owned_source(variant)
                                                       : add_up_source(variant));
  }
  check_compiles(sources);
}

TEST_CASE("each kernel of a sort compiles for the oldest devices") {
  constexpr Dtype kDtypes[] = {bfloat16, complex64, bool_};
  std::set<std::string> sources;
  for (int number = 0; number <= static_cast<int>(SortKernel::search); ++number) {
    const auto kernel = static_cast<SortKernel>(number);
    // A tally is only for 16-bit values.
    const Dtype dtype = kernel == SortKernel::tally ? bfloat16 : kDtypes[number % 3];
    sources.insert(sort_source(kernel, dtype, true));
  }
  check_compiles(sources, 80);
}

TEST_CASE("the kernels of a split float32 product compile for the cards that have them") {
  const int compute_capability = GENERATE(80, 90);
  const split::Form form = GENERATE(split::Form::matrices, split::Form::convolution);
  check_compiles({split::splitting_source(form), split::product_source(form, compute_capability)},
                 compute_capability);
}

TEST_CASE("packed half arithmetic compiles for the oldest devices and for newer ones") {
  check_compiles({Choice(gelu({kLarge}, bfloat16)).source, Choice(gelu({5}, float16)).source},
                 GENERATE(80, 120));
}

TEST_CASE("attention over a growing cache keeps its kernels") {
  std::set<std::string> scores, weights, outputs;
  for (int64_t length = 2; length <= 1024; ++length) {
    scores.insert(Choice(dot({12, length, 64}, float32, {}, {{64, 0, 1}})).source);
    weights.insert(Choice(softmax({12, length}, float32)).source);
    outputs.insert(
        Choice(dot({12, 64, length}, float32, {{64 * length, 1, 64}}, {{length, 0, 1}})).source);
  }
  CHECK(scores.size() == 1);
  CHECK(weights.size() == 1);
  CHECK(outputs.size() == 1);
}

TEST_CASE("a reduction's block is whole warps within the limits, and its grid covers the rows") {
  const std::vector<int64_t> extents = {1, 2, 3, 16, 33, 640, 4096, 70001, 1 << 20, 1 << 24};
  const bool columns = GENERATE(false, true);
  for (const int64_t rows : extents) {
    for (const int64_t length : extents) {
      INFO(rows << " x " << length << (columns ? " columns" : " rows"));
      const View view = columns ? View{{1, rows}} : View{};
      const Choice choice(reductions({rows, length}, 1, float16, {Reduction::argmax}, view));
      const Grid& grid = choice.grid;
      const uint32_t threads = grid.threads_x * grid.threads_y * grid.threads_z;
      CHECK(threads % kWarpSize == 0);
      CHECK(threads <= kMaxBlockThreads);
      CHECK(grid.threads_x <= kWarpSize);
      CHECK(grid.threads_z <= 64);
      CHECK(grid.blocks_y <= 65535);
      CHECK(grid.shared_bytes <= 48 * 1024);
      const int64_t per_block =
          int64_t{grid.threads_x} * grid.threads_z * choice.variant.rows_per_thread();
      CHECK(grid.blocks_x == ceil_div(rows, per_block));
    }
  }
}

TEST_CASE("a compile error is a DeviceError that holds the log") {
  Compilation compilation("int f() { return no_such_name; }", 90, DiskCache(""));
  CHECK_THROWS_AS(compilation.cubin(), DeviceError);
  CHECK_THROWS_WITH(compilation.cubin(), Catch::Contains("\"no_such_name\" is undefined"));
}

TEST_CASE("NVRTC's description gives its version and path") {
  CHECK_THAT(nvrtc_description(), Catch::StartsWith("13.") && Catch::Contains("libnvrtc"));
}

TEST_CASE("a kernel is compiled once for each architecture, and again if its entry is damaged") {
  const TemporaryFolder folder;
  const auto compilations_for = [&](int compute_capability) {
    const uint64_t before = compilation_count();
    Compilation compilation(claim_rows_source(), compute_capability, DiskCache(folder.path));
    CHECK(compilation.cubin().starts_with("\177ELF"));
    return compilation_count() - before;
  };
  CHECK(compilations_for(90) == 1);
  CHECK(compilations_for(90) == 0);
  const fs::path entry = folder.files().at(0);
  fs::resize_file(entry, fs::file_size(entry) / 2);
  CHECK(compilations_for(90) == 1);
  CHECK(compilations_for(90) == 0);
  CHECK(compilations_for(80) == 1);
}

TEST_CASE("a damaged entry of the disk cache is a miss") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path);
  cache.store("key", "the value");
  REQUIRE(cache.find("key") == "the value");
  const fs::path entry = folder.files().at(0);
  SECTION("emptied") { fs::resize_file(entry, 0); }
  SECTION("with a byte changed") {
    std::fstream(entry, std::ios::in | std::ios::out).seekp(-1, std::ios::end) << '?';
  }
  SECTION("replaced by another key's") {
    const TemporaryFolder other;
    DiskCache(other.path).store("other key", "the value");
    fs::copy_file(other.files().at(0), entry, fs::copy_options::overwrite_existing);
  }
  SECTION("replaced by a folder") {
    fs::remove(entry);
    fs::create_directory(entry);
  }
  CHECK_FALSE(cache.find("key").has_value());
}

TEST_CASE("a disk cache whose folder cannot be made keeps nothing") {
  const TemporaryFolder folder;
  std::ofstream(folder.path / "file") << "in the way";
  const DiskCache cache(folder.path / "file" / "cache");
  cache.store("key", "value");
  CHECK_FALSE(cache.find("key").has_value());
}

TEST_CASE("readers of the disk cache see only whole entries while others write them") {
  const TemporaryFolder folder;
  const DiskCache cache(folder.path);
  const std::string value(100000, 'v');
  std::vector<std::future<int>> misses(8);
  for (auto& count : misses) {
    count = std::async(std::launch::async, [&] {
      int missed = 0;
      for (int round = 0; round < 20; ++round) {
        cache.store("key", value);
        missed += cache.find("key") != value;
      }
      return missed;
    });
  }
  for (auto& count : misses) CHECK(count.get() == 0);
  CHECK(folder.files().size() == 1);
}

TEST_CASE("the disk cache stays within its capacity, and drops what was used longest ago") {
  constexpr uint64_t kCapacity = 64000;
  const TemporaryFolder folder;
  const DiskCache cache(folder.path, kCapacity);
  const std::string value(1000, 'v');
  cache.store("favourite", value);
  for (int key = 0; key < 200; ++key) {
    for (const fs::path& file : folder.files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    }
    REQUIRE(cache.find("favourite") == value);
    cache.store(std::to_string(key), value);
  }
  uint64_t total = 0;
  for (const fs::path& file : folder.files()) total += fs::file_size(file);
  CHECK(total <= kCapacity);
  CHECK(cache.find("199") == value);
}

}  // namespace
}  // namespace mlx_like::cuda
