#include "mlx_like/runtime/communicator.h"

#include <cstdlib>

#include "mlx_like/base/error.h"

namespace mlx_like {
namespace {

constexpr const char* kTimeoutSetting = "MLX_LIKE_COLLECTIVE_TIMEOUT";
constexpr double kDefaultTimeout = 600;

double read_timeout() {
  const char* text = std::getenv(kTimeoutSetting);
  if (text == nullptr) return kDefaultTimeout;
  char* end = nullptr;
  const double seconds = std::strtod(text, &end);
  if (*end == '\0' && seconds > 0) return seconds;
  fail("init", kTimeoutSetting, " is '", text, "', but must be a positive number of seconds.");
}

}  // namespace

Exchange Exchange::of_faults(int32_t& word) const {
  word = fault;
  auto* const memory = reinterpret_cast<std::byte*>(&word);
  return {has_peer() ? kind : Kind::all_max, int32, 1, memory, memory, peer};
}

std::string_view name_of(Exchange::Kind kind) {
  constexpr std::string_view kNames[] = {"all_sum",     "all_max", "all_min", "all_gather",
                                         "sum_scatter", "send",    "recv"};
  return kNames[static_cast<int>(kind)];
}

std::chrono::duration<double> collective_timeout() {
  static const double seconds = read_timeout();
  return std::chrono::duration<double>(seconds);
}

std::string timeout_message() {
  return concat("The other members did not answer in ", collective_timeout().count(),
                " s. One has died or hangs, or has not evaluated the same collectives. ",
                kTimeoutSetting, " sets the time.");
}

}  // namespace mlx_like
