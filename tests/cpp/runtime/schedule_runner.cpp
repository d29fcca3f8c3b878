#include "tests/cpp/runtime/schedule_runner.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <thread>

#include "mlx_like/interop/borrowing.h"
#include "mlx_like/interop/placement.h"
#include "mlx_like/ops/host_call.h"
#include "mlx_like/runtime/tasks/storage.h"
#include "tests/cpp/support/helpers.h"
#include "tests/cpp/support/refusals.h"
#include "tests/simulated/controls.h"

namespace mlx_like::testing {
namespace {

using Op = Value::Op;
using Fate = Value::Fate;
using Kind = Command::Kind;
using Arrays = std::map<int, array>;

constexpr int64_t kUpdateLength = 6;

struct InjectedFailure : std::runtime_error {
  InjectedFailure() : std::runtime_error("The host call failed, as the test asked.") {}
};

template <class... Parts>
void expect(bool condition, const Parts&... otherwise) {
  if (!condition) throw std::logic_error(concat(otherwise...));
}

template <class Element>
array filled(int64_t length, const Element& element) {
  return array::from_writer({length}, uint32, [&](void* memory) {
    auto* elements = static_cast<uint32_t*>(memory);
    for (int64_t i = 0; i < length; ++i) elements[i] = static_cast<uint32_t>(element(i));
  });
}

array reversed_on_host(const array& a, uint32_t k, bool fails, const Stream& s) {
  const auto function = [k, fails, has_run = std::make_shared<std::atomic<bool>>()](
                            const std::vector<array>& inputs) -> std::vector<array> {
    expect(!has_run->exchange(true), "a host call ran twice");
    if (fails) throw InjectedFailure();
    const uint32_t* last = inputs[0].data<uint32_t>() + inputs[0].size() - 1;
    return {filled(inputs[0].size(), [&](int64_t i) { return last[-i] + k; })};
  };
  return host_call(function, {a}, {a.shape()}, {uint32}, s)[0];
}

array build(const Value& value, const Arrays& arrays, const Stream& s, bool with_faults) {
  const uint32_t k = value.k;
  if (value.op == Op::source) return filled(value.length, [k](int64_t i) { return (i + 7) * k; });
  const bool fails = with_faults && value.is_faulty;
  const array& a = arrays.at(value.a);
  switch (value.op) {
    case Op::scale:
      return add(multiply(a, array(fails ? uint32_t{simulated::kFailingScalar} : k), s), array(1U),
                 s);
    case Op::mix:
      return add(multiply(a, array(k), s), arrays.at(value.b), s);
    case Op::spread:
      return add(sum(arrays.at(value.b), s), a, s);
    case Op::pick: {
      const auto index = [&, size = a.size()](int64_t i) {
        return fails && i == k % value.length ? size : (i * k + 3) % size;
      };
      return take(a, filled(value.length, index), 0, s);
    }
    case Op::update:
      return slice_update(a, slice(arrays.at(value.b), {0}, {kUpdateLength}, s), {0},
                          {kUpdateLength}, s);
    default:
      return reversed_on_host(a, k, fails, s);
  }
}

/// What all threads of a round have in common.
struct Round {
  const Schedule& schedule;
  const std::vector<Stream>& streams;
  const Arrays& expected;
  Tally& tally;
  Event baton{};
  std::atomic<uint64_t> baton_value = 0;
};

/// One thread of one round.
class Player {
 public:
  Player(Round& round, size_t thread, Arrays shared)
      : round_(round),
        commands_(round.schedule.threads[thread]),
        own_stream_(round.streams[round.streams.size() - 1 - thread]),
        source_(shared.at(0)),
        arrays_(std::move(shared)) {
    for (size_t i = 0; i < commands_.size(); ++i) {
      last_use_[commands_[i].value] = i;
      if (commands_[i].kind != Kind::build) continue;
      for (const int input : value(commands_[i].value).inputs()) last_use_[input] = i;
    }
    drop_unused(0);
  }

  /// What went wrong, if anything.
  std::string play() {
    size_t i = 0;
    try {
      for (; i < commands_.size(); ++i) {
        obey(commands_[i]);
        drop_unused(i + 1);
      }
      for (const Hold& hold : holds_) {
        hold.behind.eval();
        expect(!hold.ahead || hold.ahead->is_ready(), "a signal overtook its stream's work");
      }
      for (const array& x : hopped_) {
        const auto is_opposite = [](uint32_t a, uint32_t b) { return a + b == 0; };
        expect(
            std::ranges::equal(x.to_vector<uint32_t>(), source_.to_vector<uint32_t>(), is_opposite),
            "a hop gave a wrong value");
      }
      for (const auto& [id, loan] : loans_) compare(id, borrow(loan.memory, loan.device));
      return {};
    } catch (const std::exception& error) {
      for (const Hold& hold : holds_) hold.event.signal();
      return concat("At command ", i, ": ", error.what(), '\n');
    }
  }

 private:
  struct Hold {
    Event event;
    /// Work that is queued after the wait, and before the signal.
    array behind;
    std::optional<array> ahead{};
  };

  const Value& value(int id) const { return round_.schedule.values[id]; }
  const Stream& stream(int id) const { return round_.streams[id]; }

  void drop_unused(size_t next) {
    std::erase_if(arrays_, [&](const auto& entry) {
      return !last_use_.contains(entry.first) || last_use_[entry.first] < next;
    });
  }

  array queue_something(const Stream& s) const {
    const array x = negative(source_, s);
    async_eval(x);
    return x;
  }

  void obey(const Command& command) {
    const int id = command.value;
    switch (command.kind) {
      case Kind::build:
        arrays_.emplace(id, build(value(id), arrays_, stream(value(id).stream), true));
        return;
      case Kind::submit:
        return async_eval(arrays_.at(id));
      case Kind::read:
        check(id);
        return;
      case Kind::keep:
        return keep_on_gpu(arrays_.at(id), keeps_ = !keeps_);
      case Kind::lend:
        return lend_out(id);
      case Kind::await:
        return await(id);
      case Kind::hold: {
        const Event event;
        event.wait(1, stream(command.stream));
        return holds_.push_back({event, queue_something(stream(command.stream))});
      }
      case Kind::release:
      case Kind::relay:
        return release(command.kind == Kind::relay);
      case Kind::follow: {
        const uint64_t next = ++round_.baton_value;
        round_.baton.signal(next, stream(command.other));
        return round_.baton.wait(next, stream(command.stream));
      }
      case Kind::hop:
        return hop(stream(command.stream), stream(command.other));
      case Kind::trim:
        return clear_cache();
    }
  }

  void hop(const Stream& home, const Stream& away) {
    for (int i = 0; i < 3; ++i) {
      array x = negative(source_, home);
      x = negative(negative(x, away), home);
      async_eval(x);
      hopped_.push_back(x);
    }
  }

  void release(bool from_stream) {
    for (; released_ < holds_.size(); ++released_) {
      Hold& hold = holds_[released_];
      expect(!hold.behind.is_ready(), "work overtook a wait");
      if (from_stream) {
        hold.ahead = queue_something(own_stream_);
        hold.event.signal(1, own_stream_);
      } else {
        hold.event.signal();
      }
    }
  }

  /// A short value may lie in pinned memory, and its loan would be a copy that is yet to be made.
  void lend_out(int id) {
    const array& x = arrays_.at(id);
    if (!check(id) || static_cast<int64_t>(x.nbytes()) <= kMaxBytesAcrossBus) return;
    try {
      loans_.emplace_back(id, lend(x, home_device(x)));
    } catch (const OutOfMemory& error) {
      if (!may_not_fit(error)) throw;
    }
  }

  void await(int id) {
    const Event called;
    when_ready({arrays_.at(id)},
               [called](const std::exception_ptr& error) { called.signal(error ? 2 : 1); });
    called.synchronize();
    expect(arrays_.at(id).is_ready(), "value ", id, " was announced before it was ready");
    const bool failed = failure_of(id).has_value();
    expect(failed == called.is_signaled(2), "when_ready and eval disagree on value ", id);
    check(id);
  }

  bool may_not_fit(const OutOfMemory& error) const {
    return round_.schedule.room != 0 && bytes_needed(error) > round_.schedule.certain_room();
  }

  struct Failure {
    std::string message;
    bool is_injected = true;
  };

  /// Anything but an injected failure, or a step that cannot fit, is thrown on.
  std::optional<Failure> failure_of(int id) const {
    try {
      arrays_.at(id).eval();
      return {};
    } catch (const InjectedFailure& error) {
      return Failure{error.what()};
    } catch (const IndexError& error) {
      return Failure{error.what()};
    } catch (const OutOfMemory& error) {
      if (!may_not_fit(error)) throw;
      return Failure{error.what(), /*is_injected=*/false};
    } catch (const DeviceError& error) {
      if (std::strstr(error.what(), "as the test asked") == nullptr) throw;
      return Failure{error.what()};
    }
  }

  /// Returns whether the value was computed.
  bool check(int id) const {
    if (const std::optional<Failure> failure = failure_of(id)) {
      expect(!failure->is_injected || value(id).fate != Fate::independent, "value ", id,
             " failed: ", failure->message);
      ++(failure->is_injected ? round_.tally.failed : round_.tally.refused);
      return false;
    }
    expect(value(id).fate != Fate::dependent, "value ", id, " should have failed");
    compare(id, arrays_.at(id));
    ++round_.tally.right;
    return true;
  }

  void compare(int id, const array& x) const {
    const auto* found = x.data<uint32_t>();
    const auto* wanted = round_.expected.at(id).data<uint32_t>();
    if (std::memcmp(found, wanted, value(id).length * sizeof(uint32_t)) != 0) {
      const int64_t at = std::mismatch(found, found + value(id).length, wanted).first - found;
      expect(false, "value ", id, " has ", found[at], " at ", at, ", not ", wanted[at]);
    }
  }

  Round& round_;
  const std::vector<Command>& commands_;
  const Stream& own_stream_;
  const array source_;
  Arrays arrays_;
  std::map<int, size_t> last_use_;
  std::vector<Hold> holds_;
  std::vector<array> hopped_;
  std::vector<std::pair<int, Loan>> loans_;
  size_t released_ = 0;
  bool keeps_ = false;
};

/// The values that some thread reads.
Arrays expected_of(const Schedule& schedule, const Stream& reference) {
  Arrays all;
  for (const Value& value : schedule.values) {
    all.emplace(static_cast<int>(all.size()), build(value, all, reference, false));
  }
  Arrays expected;
  std::vector<array> outputs;
  for (const std::vector<Command>& commands : schedule.threads) {
    for (const Command& command : commands) {
      if (command.kind != Kind::read && command.kind != Kind::await && command.kind != Kind::lend)
        continue;
      outputs.push_back(all.at(command.value));
      expected.emplace(command.value, outputs.back());
    }
  }
  all.clear();
  eval(outputs);
  return expected;
}

std::string play(Round& round) {
  const Schedule& schedule = round.schedule;
  std::vector<Player> players;
  {
    Arrays shared;
    for (int id = 0; id < schedule.shared_count; ++id) {
      const Value& value = schedule.values[id];
      shared.emplace(id, build(value, shared, round.streams[std::max(value.stream, 0)], true));
    }
    players.reserve(schedule.threads.size());
    for (size_t i = 0; i < schedule.threads.size(); ++i) players.emplace_back(round, i, shared);
  }
  std::vector<std::string> problems(players.size());
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < players.size(); ++i) {
      threads.emplace_back([&, i] { problems[i] = players[i].play(); });
    }
    problems[0] = players[0].play();
  }
  std::string all;
  for (size_t i = 0; i < problems.size(); ++i) {
    if (!problems[i].empty()) all += concat("Thread ", i, ". ", problems[i]);
  }
  return all;
}

}  // namespace

std::string run_schedule(const Schedule& schedule, const std::vector<Stream>& streams,
                         const Stream& reference, Tally& tally) {
  const Arrays expected = expected_of(schedule, reference);
  std::string problems;
  for (int i = 0; i < schedule.rounds; ++i) {
    Round round{schedule, streams, expected, tally};
    problems += play(round);
  }
  return problems;
}

}  // namespace mlx_like::testing
