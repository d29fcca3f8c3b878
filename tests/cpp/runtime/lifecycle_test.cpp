#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <set>
#include <thread>

#include "mlx_like/ops/host_call.h"
#include "tests/cpp/support/helpers.h"

using namespace mlx_like;
using namespace mlx_like::testing;

namespace {

// ThreadSanitizer ends a forked child that starts threads, so under it these tests are hidden.
#ifdef __SANITIZE_THREAD__
constexpr const char* kForkTags = "[.][fork]";
#else
constexpr const char* kForkTags = "[fork]";
#endif

constexpr unsigned kChildSeconds = 40;

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// Runs the current test case again in a new process, where this calls `body` and then `exit`.
int status_after_exiting_from(const std::function<void()>& body) {
  if (std::getenv("MLX_LIKE_TEST_IS_CHILD") != nullptr) {
    alarm(kChildSeconds);
    body();
    std::exit(EXIT_SUCCESS);
  }
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::string name = Catch::getResultCapture().getCurrentTestName();
  std::string mark = "MLX_LIKE_TEST_IS_CHILD=1";
  const std::array<char*, 3> arguments{program.data(), name.data(), nullptr};
  std::vector<char*> environment{mark.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.push_back(nullptr);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(),
                      environment.data()) == 0);
  return status_of(child);
}

/// Zero if `holds` is true in a forked child.
int status_of_fork(const std::function<bool()>& holds) {
  const pid_t child = fork();
  if (child != 0) return status_of(child);
  alarm(kChildSeconds);
  try {
    std::_Exit(holds() ? EXIT_SUCCESS : EXIT_FAILURE);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "In the child: %s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
}

bool product_is_right() {
  const Stream other = new_stream(Device::cpu);
  const array x = ones({300, 300}, Device::cpu);
  return max(matmul(x, x, other), Device::cpu).item<float>() == 300.0f;
}

/// The threads of streams, and of simulated devices, by id.
std::set<std::string> stream_threads() {
  std::set<std::string> ids;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    const bool is_ours = name.starts_with("mx cpu ") || name.starts_with("mx gpu ");
    if ((is_ours && !name.ends_with("aux")) || name == "simulated gpu") {
      ids.insert(task.path().filename());
    }
  }
  return ids;
}

}  // namespace

TEST_CASE("the process exits with work queued behind an event that is never signalled") {
  CHECK(status_after_exiting_from([] {
          const Event never;
          for (const Device device : all_devices()) ones({2}, device).eval();
          for (const Device device : all_devices()) {
            never.wait(1, device);
            when_ready({negative(ones({100'000}, device))}, [](const std::exception_ptr&) {});
          }
        }) == 0);
}

TEST_CASE("the process exits while a host call waits for an event that is never signalled") {
  CHECK(status_after_exiting_from([] {
          const Event started;
          const auto stuck = [started](const std::vector<array>& inputs) {
            started.signal();
            started.synchronize(2);
            return inputs;
          };
          async_eval(negative(host_call(stuck, {ones({2})}, {{2}}, {float32})[0]));
          started.synchronize();
        }) == 0);
}

TEST_CASE("the process exits while another thread evaluates hops") {
  CHECK(status_after_exiting_from([] {
          const Event laps;
          std::thread([laps] {
            try {
              for (array x = zeros({256});; laps.signal(laps.value() + 1)) {
                for (int i = 0; i < 20; ++i) x = negative(negative(x, Device::cpu));
                async_eval(x);
                if (laps.value() % 4 == 0) x.eval();
              }
            } catch (const std::runtime_error&) {
              pause();
            }
          }).detach();
          laps.synchronize(20);
        }) == 0);
}

TEST_CASE("a forked child has working CPU streams, and the parent's arrays", kForkTags) {
  const array before = counting({4}, Device::cpu);
  CHECK(product_is_right());
  CHECK(status_of_fork([&] {
          const StreamContext context(Device::cpu);
          return product_is_right() && sum(before).item<float>() == 6.0f;
        }) == 0);
  CHECK(product_is_right());
}

TEST_CASE("a process may fork while another thread multiplies matrices", kForkTags) {
  const Event started;
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && product_is_right()) started.signal();
  });
  started.synchronize();
  for (int i = 0; i < 5; ++i) CHECK(status_of_fork(product_is_right) == 0);
}

TEST_CASE("in a forked child, work that the parent had not finished throws", kForkTags) {
  const Stream stream = new_stream(Device::cpu);
  const Gate gate(stream);
  const array pending = ones({2}, stream);
  async_eval(pending);
  CHECK(status_of_fork([&] {
          return error_of([&] { pending.eval(); }).find("fork") != std::string::npos;
        }) == 0);
  gate.open();
  CHECK(floats(pending) == Floats{1, 1});
}

TEST_CASE("in a forked child, the GPU throws an error that names the fork", "[gpu]") {
  ones({2}, Device::gpu).eval();
  CHECK(status_of_fork([] {
          return error_of([] { ones({2}, Device::gpu).eval(); }).find("fork") != std::string::npos;
        }) == 0);
}

TEST_CASE("dropped streams finish their work, and give back their threads") {
  const Device device = GENERATE(from_range(all_devices()));
  const Gate gate;
  // A library's threads take the name of the thread that first uses it.
  ones({2}, device).eval();
  const std::set<std::string> before = stream_threads();
  const auto has_no_new_thread = [&] { return std::ranges::includes(before, stream_threads()); };
  std::vector<array> results;
  for (int i = 0; i < 20; ++i) {
    const Stream stream = new_stream(device);
    ones({2}, stream).eval();
    gate.event().wait(1, stream);
    results.push_back(full({2}, i, float32, stream));
    if (i % 2 == 0) async_eval(results.back());
  }
  CHECK_FALSE(has_no_new_thread());
  gate.open();
  eval(results);
  CHECK(eventually(has_no_new_thread));
  for (int i = 0; i < 20; ++i) CHECK(results[i].data<float>()[1] == i);
}

TEST_CASE("a thread's default streams end with it") {
  const auto work = [] { negative(ones({2}), Device::cpu).eval(); };
  work();
  const std::set<std::string> before = stream_threads();
  for (int i = 0; i < 10; ++i) std::jthread(work).join();
  CHECK(eventually([&] { return std::ranges::includes(before, stream_threads()); }));
}
