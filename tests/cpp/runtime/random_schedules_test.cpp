#include <catch2/catch.hpp>
#include <map>
#include <tuple>

#include "tests/cpp/runtime/crowding.h"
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

Conditions conditions_with(Scarcity scarcity) {
  const bool is_simulated =
      is_available(Device::gpu) && backend_of(Device::gpu).name() == "simulated";
  return {all_devices(), is_simulated, scarcity};
}

size_t memory_of_gpu_arrays() {
  size_t bytes = get_spilled_memory();
  for (int gpu = 0; gpu < device_count(Device::gpu); ++gpu) {
    const StreamContext context(Device(Device::gpu, gpu));
    bytes += get_active_memory();
  }
  return bytes;
}

void run_crowded_schedules(Scarcity scarcity) {
  const uint64_t count = setting("MLX_LIKE_TEST_CROWDED_SCHEDULES", 200);
  const uint64_t first = setting("MLX_LIKE_TEST_FIRST_SEED", 0);
  const Stream reference = new_stream(Device::cpu);
  const size_t earlier_memory = memory_of_gpu_arrays();
  const Counted counted;
  Streams streams;
  Tally tally;

  for (uint64_t seed = first; seed < first + count; ++seed) {
    watch(concat("the crowded schedule with seed ", seed));
    const Schedule schedule = draw_schedule(seed, conditions_with(scarcity));
    const std::vector<Stream> used = streams.of(schedule);
    const Crowding crowding(scarcity, schedule.room, schedule.pins_little);
    const std::string problems = run_schedule(schedule, used, reference, tally);
    INFO("Seed " << seed << ". " << problems);
    REQUIRE(problems.empty());
    // What nobody has read must end under the same conditions.
    for (const Stream& stream : used) {
      while (!error_of([&] { synchronize(stream); }).empty()) continue;
    }
    if (scarcity == Scarcity::limit) REQUIRE(crowding.peak() <= schedule.room);
    REQUIRE(eventually(
        [&] { return memory_of_gpu_arrays() <= earlier_memory + crowding.own_memory(); }));
  }

  std::printf("%s\n", concat(count, " crowded schedules: ", tally.right.load(), " right values, ",
                             tally.refused.load(), " refused, ", counted["bytes_spilled"] >> 20,
                             " MiB spilled, ", counted["bytes_restored"] >> 20, " MiB restored")
                          .c_str());
  if (count < 200) return;
  CHECK(tally.right > 4 * tally.refused);
  CHECK(counted["bytes_restored"] > 0);
  CHECK(counted["in_place_updates"] > 0);
}

}  // namespace

// MLX_LIKE_TEST_SCHEDULES says how many to run, and MLX_LIKE_TEST_FIRST_SEED where to begin.
TEST_CASE("random schedules give the one-stream result, and only dependents fail", "[schedules]") {
  const uint64_t count = setting("MLX_LIKE_TEST_SCHEDULES", 2000);
  const uint64_t first = setting("MLX_LIKE_TEST_FIRST_SEED", 0);
  const bool has_gpu = is_available(Device::gpu);
  Stream reference = new_stream(Device::cpu);
  const size_t active_memory = get_active_memory();
  const Counted counted;
  Streams streams;
  Tally tally;

  for (uint64_t seed = first; seed < first + count; ++seed) {
    watch(concat("the schedule with seed ", seed));
    const Schedule schedule = draw_schedule(seed, conditions_with(Scarcity::none));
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

// MLX_LIKE_TEST_CROWDED_SCHEDULES says how many of these to run.
TEST_CASE("under a tight limit only a step that cannot fit fails", "[schedules][crowded][gpu]") {
  run_crowded_schedules(Scarcity::limit);
}

// It fills the GPUs, so it is for small ones: see MLX_LIKE_SIMULATED_CAPACITY.
TEST_CASE("on full GPUs only a step that cannot fit fails", "[.][full]") {
  run_crowded_schedules(Scarcity::full_device);
}
