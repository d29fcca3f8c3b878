#include <catch2/catch.hpp>
#include <map>
#include <tuple>

#include "tests/cpp/runtime/schedule_runner.h"
#include "tests/cpp/support/helpers.h"
#include "tests/cpp/support/watchdog.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

/// Schedules share their streams, so one's unread work runs on beside the next one's.
class Streams {
 public:
  std::vector<Stream> of(const Schedule& schedule) {
    std::vector<Stream> streams;
    for (const Device device : schedule.devices) {
      const int place = static_cast<int>(streams.size());
      Stream& kept = kept_[{device.type, device.index, place}];
      if (kept == Stream()) kept = new_stream(device);
      streams.push_back(place == schedule.short_lived ? new_stream(device) : kept);
    }
    return streams;
  }

 private:
  std::map<std::tuple<Device::DeviceType, int, int>, Stream> kept_;
};

}  // namespace

// MLX_LIKE_TEST_SCHEDULES says how many to run, and MLX_LIKE_TEST_FIRST_SEED where to begin.
TEST_CASE("random schedules give the one-stream result, and only dependents fail", "[schedules]") {
  const uint64_t count = setting("MLX_LIKE_TEST_SCHEDULES", 2000);
  const uint64_t first = setting("MLX_LIKE_TEST_FIRST_SEED", 0);
  const std::vector<Device> devices = all_devices();
  const bool has_gpu = devices.size() > 1;
  const bool launches_can_fail = has_gpu && backend_of(Device::gpu).name() == "simulated";
  Stream reference = new_stream(Device::cpu);
  const size_t active_memory = get_active_memory();
  const Counted counted;
  Streams streams;
  Tally tally;

  for (uint64_t seed = first; seed < first + count; ++seed) {
    watch(concat("the schedule with seed ", seed));
    const Schedule schedule = draw_schedule(seed, devices, launches_can_fail);
    const std::string problems = run_schedule(schedule, streams.of(schedule), reference, tally);
    INFO("Seed " << seed << ". " << problems);
    REQUIRE(problems.empty());
  }
  // A stream keeps the status words of its last index checks until it is used again, or closes.
  streams = {};
  reference = {};
  CHECK(eventually([&] { return get_active_memory() <= active_memory; }));

  std::printf("%s\n", concat(count, " schedules: ", tally.right.load(), " right values, ",
                             tally.failed.load(), " failures, ", counted["parks"], " parks, ",
                             counted["in_place_updates"], " updates in place, ",
                             counted["compilations"], " compilations")
                          .c_str());
  if (count < 1000) return;
  CHECK(tally.failed > 0);
  CHECK(tally.right > 4 * tally.failed);
  CHECK(counted["in_place_updates"] > 0);
  CHECK((counted["parks"] > 0) == has_gpu);
  CHECK((counted["bytes_copied"] > 0));
}
