// The debug mode: no fusion, and failures that say which op met them and where it was built.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace mlx_like {

/// For what is built and evaluated from now on, in every thread. With `stop_at_nan`, an op fails if
/// its result has a NaN and none of its inputs has. MLX_LIKE_DEBUG=1 or =nan gives the first mode.
void set_debug(bool enabled = true, bool stop_at_nan = false);

/// Sets the function that says where the calling thread is in the user's program, or gives "".
void set_origin_provider(std::string (*provider)());

/// What the runtime and its backends use to keep that mode.
namespace debug {

/// What `set_debug` chooses between.
enum class Mode : uint8_t { off, on, stop_at_nan };

/// The mode of every thread.
extern std::atomic<Mode> current_mode;
inline Mode mode() { return current_mode.load(std::memory_order_relaxed); }

/// A NaN is reported through an IndexCheck, which has this in place of an axis's extent.
inline constexpr int64_t kNanCheck = -1;

/// A copy of the text that lasts as long as the process. Equal texts share one.
const char* intern(std::string_view text);

/// What the provider says, interned, or null.
const char* origin();

/// A *site* is an op and its origin, as in "gather at model.py:12". This is the one whose work the
/// calling thread is doing, or null.
const char* running_site();

/// Makes a site the calling thread's running one until the scope ends.
class SiteScope {
 public:
  /// The text must outlive the scope.
  explicit SiteScope(const char* site);
  ~SiteScope();
  SiteScope(const SiteScope&) = delete;
  SiteScope& operator=(const SiteScope&) = delete;

 private:
  const char* outer_;
};

/// The sentence that a failure gains.
std::string note_for(const char* site);

/// Throws the exception that is being handled again, with the note if its type is known.
[[noreturn]] void rethrow_with_note(const std::exception& error, const char* site);

/// Does some of a site's work. The site may be null.
template <class Work>
void at_site(const char* site, const Work& work) {
  if (site == nullptr) return work();
  const SiteScope scope(site);
  try {
    work();
  } catch (const std::exception& error) {
    rethrow_with_note(error, site);
  }
}

}  // namespace debug
}  // namespace mlx_like
