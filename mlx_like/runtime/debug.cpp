#include "mlx_like/runtime/debug.h"

#include <cstdlib>
#include <set>
#include <typeinfo>
#include <utility>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/locks.h"

namespace mlx_like {
namespace {

std::atomic<std::string (*)()> origin_provider = nullptr;
thread_local const char* own_site = nullptr;

debug::Mode mode_from_environment() noexcept {
  const char* setting = std::getenv("MLX_LIKE_DEBUG");
  const std::string_view value = setting != nullptr ? setting : "";
  if (value.empty() || value == "0") return debug::Mode::off;
  return value == "nan" ? debug::Mode::stop_at_nan : debug::Mode::on;
}

template <class... Errors>
void throw_if_one_of(const std::exception& error, const std::string& message) {
  ((typeid(error) == typeid(Errors) ? throw Errors(message) : void()), ...);
}

}  // namespace

void set_debug(bool enabled, bool stop_at_nan) {
  using debug::Mode;
  debug::current_mode = !enabled ? Mode::off : stop_at_nan ? Mode::stop_at_nan : Mode::on;
}

void set_origin_provider(std::string (*provider)()) { origin_provider = provider; }

namespace debug {

std::atomic<Mode> current_mode = mode_from_environment();

const char* intern(std::string_view text) {
  const auto lock = locked(Lock::traces);
  static auto* const texts = new std::set<std::string, std::less<>>;
  const auto found = texts->find(text);
  return (found != texts->end() ? found : texts->emplace(text).first)->c_str();
}

const char* origin() {
  const auto provider = origin_provider.load();
  const std::string text = provider != nullptr ? provider() : "";
  return text.empty() ? nullptr : intern(text);
}

const char* running_site() { return own_site; }

SiteScope::SiteScope(const char* site) : outer_(std::exchange(own_site, site)) {}

SiteScope::~SiteScope() { own_site = outer_; }

std::string note_for(const char* site) { return concat("The op that failed is ", site, "."); }

void rethrow_with_note(const std::exception& error, const char* site) {
  throw_if_one_of<OutOfMemory, DeviceError, IndexError, AxisError, std::runtime_error,
                  std::logic_error, std::invalid_argument, std::out_of_range, std::domain_error>(
      error, concat(error.what(), '\n', note_for(site)));
  throw;
}

}  // namespace debug
}  // namespace mlx_like
