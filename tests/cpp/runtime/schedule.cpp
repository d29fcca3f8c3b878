#include "tests/cpp/runtime/schedule.h"

#include <algorithm>
#include <random>

#include "mlx_like/runtime/memory/pinning.h"

namespace mlx_like::testing {
namespace {

using Op = Value::Op;
using Fate = Value::Fate;
using Kind = Command::Kind;

/// What a GPU has for short values, besides the room for long ones.
constexpr size_t kSpareRoom = 16 << 10;

bool can_fuse(const Value& value) { return value.op != Op::source && value.op != Op::host_call; }

class Drawer {
 public:
  Drawer(uint64_t seed, const Conditions& conditions)
      : random_(seed),
        launches_can_fail_(conditions.launches_can_fail),
        scarcity_(conditions.scarcity) {
    const std::vector<Device>& devices = conditions.devices;
    stream_count_ = between(2, one_in(2) ? 4 : 16);
    schedule_.threads.resize(between(1, 4));
    for (size_t i = 0; i < stream_count_ + schedule_.threads.size(); ++i) {
      const bool on_cpu = i == 0 || (i > 1 && one_in(3));
      const int last = static_cast<int>(devices.size()) - 1;
      schedule_.devices.push_back(devices[on_cpu ? 0 : between(std::min(1, last), last)]);
    }
    if (one_in(8)) schedule_.short_lived = any_stream();
    schedule_.rounds = one_in(3) ? 2 : 1;
    has_faults_ = one_in(3);
    fixes_values_ = is_crowded() && one_in(3);
  }

  Schedule draw() {
    for (const int length : is_crowded() ? draw_crowded_lengths() : draw_lengths()) {
      visible_.push_back(static_cast<int>(values().size()));
      values().push_back({.length = length, .k = static_cast<uint32_t>(random_())});
    }
    source_count_ = static_cast<int>(values().size());
    for (int i = between(2, is_crowded() ? 16 : 8); i > 0; --i) add_values();
    schedule_.shared_count = static_cast<int>(values().size());
    for (std::vector<Command>& commands : schedule_.threads) {
      visible_.resize(schedule_.shared_count);
      commands = draw_commands();
    }
    return schedule_;
  }

 private:
  int between(int least, int most) {
    return least + static_cast<int>(random_() % static_cast<uint64_t>(most - least + 1));
  }
  bool one_in(int count) { return between(1, count) == 1; }
  std::vector<Value>& values() { return schedule_.values; }
  int any_stream() { return between(0, stream_count_ - 1); }
  bool on_gpu(int stream) const { return schedule_.devices[stream].type == Device::gpu; }

  bool is_crowded() const { return scarcity_ != Scarcity::none; }

  /// Of the sources, which are the first values.
  std::vector<int> draw_lengths() {
    // The long one is transferred, and now and then too large for a slab, or for a park.
    const int longest = one_in(16) ? between(33'000, 80'000) : between(4'200, 5'000);
    return {between(8, 64), one_in(4) ? between(65, 256) : longest};
  }

  /// The same, and room for a few of the longest. Slabs stay on a full device, so only values that
  /// are too large for them compete there. Now and then the longest have their pages locked.
  std::vector<int> draw_crowded_lengths() {
    constexpr int kLocked = kMinLockedBytes / sizeof(uint32_t);
    const bool is_limited = scarcity_ == Scarcity::limit;
    const bool fits_slab = is_limited && one_in(2);
    const int shorter = fits_slab ? between(4'200, 8'000) : between(33'000, 40'000);
    const int longest = is_limited && one_in(32) ? kLocked : between(shorter, shorter * 3 / 2);
    schedule_.room = between(2, 6) * Pool::size_class(longest * sizeof(uint32_t)) + kSpareRoom;
    schedule_.pins_little = one_in(3);
    return {between(8, 64), shorter, longest};
  }

  int any_cpu_stream() {
    const int stream = any_stream();
    return on_gpu(stream) ? any_cpu_stream() : stream;
  }

  int any_value() {
    return one_in(2) ? visible_.back()
                     : visible_[between(0, static_cast<int>(visible_.size()) - 1)];
  }

  /// Each new combination of fused ops costs a GPU a compilation. So there only pairs fuse, of
  /// which the second is a scale.
  bool needs_few_kernels(const Value& value) {
    if (!on_gpu(value.stream)) return true;
    const auto fuses_with = [this](const Value& consumer, int input) {
      const Value& producer = values()[input];
      return producer.stream == consumer.stream && producer.op != Op::update &&
             (consumer.op != Op::update || input != consumer.a);
    };
    if (value.a == value.b || (value.b >= 0 && fuses_with(value, value.b))) return false;
    if (!fuses_with(value, value.a)) return true;
    const Value& producer = values()[value.a];
    return value.op == Op::scale && !fuses_with(producer, producer.a) &&
           std::ranges::none_of(values(), [&](const Value& other) {
             return other.a == value.a && other.stream == value.stream;
           });
  }

  Value draw_value() {
    constexpr Op kOps[] = {Op::scale, Op::scale,  Op::mix,    Op::mix,      Op::spread,
                           Op::pick,  Op::update, Op::update, Op::host_call};
    Value value{.op = kOps[between(0, std::size(kOps) - 1)], .a = any_value()};
    const Value& a = values()[value.a];
    const bool stays = a.op != Op::source && one_in(value.op == Op::update ? 2 : 4);
    value.stream = value.op == Op::host_call ? any_cpu_stream() : stays ? a.stream : any_stream();
    value.length = value.op == Op::pick ? values()[between(0, source_count_ - 1)].length : a.length;
    if (value.op == Op::mix || value.op == Op::spread || value.op == Op::update) {
      do {
        value.b = any_value();
      } while (value.op == Op::mix && values()[value.b].length != value.length);
    }
    return value;
  }

  void add(Value value) {
    value.k = 2 * between(1, 1000) + 1;
    const bool can_fail = value.op == Op::host_call || value.op == Op::pick ||
                          (value.op == Op::scale && on_gpu(value.stream) && launches_can_fail_);
    value.is_faulty = one_in(5) && has_faults_ && can_fail;
    visible_.push_back(static_cast<int>(values().size()));
    values().push_back(value);
  }

  /// One value, or a hop from a GPU stream to the CPU and back, which is what can park.
  void add_values() {
    const Value last = values()[visible_.back()];
    if (last.op != Op::source && on_gpu(last.stream) && one_in(3)) {
      for (const int stream : {any_cpu_stream(), last.stream}) {
        add({.op = Op::scale, .stream = stream, .a = visible_.back(), .length = last.length});
      }
      return;
    }
    Value value = draw_value();
    while (!needs_few_kernels(value)) value = draw_value();
    add(value);
  }

  std::vector<Command> draw_commands() {
    std::vector<Command> commands;
    // A thread never blocks while it holds a stream, so every event is signalled in the end.
    const auto read = [&](int value) {
      commands.push_back({one_in(2) ? Kind::release : Kind::relay});
      const bool lends = fixes_values_ && one_in(12);
      commands.push_back({lends ? Kind::lend : one_in(8) ? Kind::await : Kind::read, value});
    };
    for (int i = between(3, is_crowded() ? 24 : 12); i > 0; --i) {
      if (fixes_values_ && one_in(16)) commands.push_back({Kind::keep, any_value()});
      const int choice = between(0, 99);
      if (choice < 45) {
        const int first = static_cast<int>(values().size());
        add_values();
        for (int id = first; id <= visible_.back(); ++id) commands.push_back({Kind::build, id});
      } else if (choice < 70) {
        commands.push_back({Kind::submit, any_value()});
      } else if (choice < 80) {
        read(any_value());
      } else if (choice < 86) {
        commands.push_back({.kind = Kind::hop, .stream = any_stream(), .other = any_cpu_stream()});
      } else if (choice < 95) {
        commands.push_back({.kind = Kind::hold, .stream = any_stream()});
      } else if (choice < 99) {
        commands.push_back({.kind = Kind::follow, .stream = any_stream(), .other = any_stream()});
      } else {
        commands.push_back({Kind::trim});
      }
    }
    commands.push_back({Kind::submit, visible_.back()});
    read(visible_.back());
    for (const int id : visible_) {
      if (id >= source_count_ && one_in(is_crowded() ? 2 : 6)) read(id);
    }
    return commands;
  }

  std::mt19937_64 random_;
  const bool launches_can_fail_;
  const Scarcity scarcity_;
  bool has_faults_;
  /// Whether threads keep and lend values.
  bool fixes_values_;
  int source_count_ = 0;
  int stream_count_;
  Schedule schedule_;
  /// The values that the thread being drawn may use.
  std::vector<int> visible_;
};

/// The values whose kernels may not run. A bad index stops no kernel, only a host call.
std::vector<bool> possibly_not_run(const std::vector<Value>& values) {
  std::vector<bool> skipped(values.size());
  for (size_t id = 0; id < values.size(); ++id) {
    const Value& value = values[id];
    if (value.op == Op::host_call && value.fate == Fate::dependent) skipped[id] = true;
    if (value.op != Op::scale || !value.is_faulty) continue;
    for (size_t other = 0; other < values.size(); ++other) {
      if (values[other].stream == value.stream && can_fuse(values[other])) skipped[other] = true;
    }
  }
  for (std::vector<bool> before; before != skipped;) {
    before = skipped;
    for (size_t id = 0; id < values.size(); ++id) {
      for (const int input : values[id].inputs()) {
        if (skipped[input]) skipped[id] = true;
        if (skipped[id] && values[input].stream == values[id].stream && can_fuse(values[input]) &&
            can_fuse(values[id])) {
          skipped[input] = true;
        }
      }
    }
  }
  return skipped;
}

void foretell(std::vector<Value>& values) {
  for (Value& value : values) {
    const auto fails = [&](int input) { return values[input].fate == Fate::dependent; };
    if (value.is_faulty || std::ranges::any_of(value.inputs(), fails)) value.fate = Fate::dependent;
  }
  const std::vector<bool> skipped = possibly_not_run(values);
  for (size_t id = 0; id < values.size(); ++id) {
    if (skipped[id]) values[id].fate = std::max(values[id].fate, Fate::bystander);
  }
}

}  // namespace

std::vector<int> Value::inputs() const {
  if (a < 0) return {};
  if (b < 0) return {a};
  return {a, b};
}

size_t Schedule::certain_room() const {
  size_t left = room;
  for (const std::vector<Command>& commands : threads) {
    for (const Command& command : commands) {
      if (command.kind != Kind::keep && command.kind != Kind::lend) continue;
      const size_t size = Pool::size_class(values[command.value].length * sizeof(uint32_t));
      left -= std::min(left, rounds * size);
    }
  }
  return left;
}

Schedule draw_schedule(uint64_t seed, const Conditions& conditions) {
  Schedule schedule = Drawer(seed, conditions).draw();
  foretell(schedule.values);
  return schedule;
}

}  // namespace mlx_like::testing
