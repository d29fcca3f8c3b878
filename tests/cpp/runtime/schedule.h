// A random program for the runtime: a graph over many streams, and what each of several threads
// does with it. It is plain data, drawn from a seed, and can never wait in a true cycle.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "mlx_like/base/device.h"

namespace mlx_like::testing {

/// A vector of uint32, made from the earlier values `a` and `b`.
struct Value {
  enum class Op : uint8_t {
    source,     ///< made on the host
    scale,      ///< a × k + 1
    mix,        ///< a × k + b
    spread,     ///< sum(b) + a
    pick,       ///< a at `length` indices
    update,     ///< a, with its start replaced by the start of b
    host_call,  ///< a reversed, plus k
  };
  /// `independent` values must be right, and `dependent` ones must fail. Either is allowed of a
  /// `bystander`, which may share a kernel or a launch with a failure.
  enum class Fate : uint8_t { independent, bystander, dependent };

  std::vector<int> inputs() const;

  Op op = Op::source;
  int stream = -1;
  int a = -1;
  int b = -1;
  int64_t length = 0;
  uint32_t k = 0;
  /// A host call throws, a pick has a bad index, and a scale fails to launch.
  bool is_faulty = false;
  Fate fate = Fate::independent;
};

struct Command {
  enum class Kind : uint8_t {
    build,    ///< the value
    submit,   ///< `async_eval` of the value
    read,     ///< waits for the value, and checks it
    await,    ///< the same, through `when_ready`
    hold,     ///< makes the stream wait for a new event
    release,  ///< signals the thread's events from the host
    relay,    ///< signals them from a stream of the thread's own, after work there
    follow,   ///< makes the stream wait for a signal that the stream `other` has just been given
    hop,      ///< goes from the stream to `other` and back, often enough to be warm
    trim,     ///< `clear_cache`
    keep,     ///< keeps the value on its GPU, or lets it go again
    lend,     ///< reads the value, and exports it until the thread ends
  };

  Kind kind;
  int value = -1;
  int stream = -1;
  int other = -1;
};

struct Schedule {
  /// What is left of the room even if all the values that are kept or lent lie in it at once.
  size_t certain_room() const;

  /// Of the graph's streams, and then of each thread's own.
  std::vector<Device> devices;
  /// A stream that is made for this schedule and dropped with it, or -1.
  int short_lived = -1;
  std::vector<Value> values;
  /// The first values are built before the threads start, which all may use them.
  int shared_count = 0;
  /// A thread keeps a value only as long as a later command needs it.
  std::vector<std::vector<Command>> threads;
  /// Later rounds find warm plans.
  int rounds = 1;
  /// The bytes that each GPU has for it, which are too few; zero if there are plenty.
  size_t room = 0;
  /// Whether next to no host memory may be pinned.
  bool pins_little = false;
};

/// What makes the GPUs' memory scarce.
enum class Scarcity : uint8_t { none, limit, full_device };

struct Conditions {
  std::vector<Device> devices;
  bool launches_can_fail = false;
  Scarcity scarcity = Scarcity::none;
};

Schedule draw_schedule(uint64_t seed, const Conditions& conditions);

}  // namespace mlx_like::testing
