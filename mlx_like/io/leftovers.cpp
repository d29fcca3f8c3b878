#include "mlx_like/io/leftovers.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <filesystem>

#include "mlx_like/base/error.h"
#include "mlx_like/io/descriptor.h"

namespace mlx_like::leftovers {
namespace {

/// No user would give a file such a name.
constexpr std::string_view kPrefix = ".mlx_like-saving-";
/// Some network file systems show a lock only on the machine that holds it, so a file must also
/// have been idle for so long.
constexpr time_t kIdleSeconds = 3600;

/// Many saves into one large folder must not each list it.
bool is_due(const std::string& folder, time_t now) {
  static std::array<std::atomic<size_t>, 256> swept;
  const size_t place = std::hash<std::string>{}(folder);
  const size_t stamp = place + now / kIdleSeconds;
  return swept[place % swept.size()].exchange(stamp) != stamp;
}

bool is_temporary(std::string_view name) {
  return name.starts_with(kPrefix) &&
         name.find_first_not_of("-0123456789", kPrefix.size()) == std::string_view::npos;
}

void remove_if_abandoned(const char* path, time_t now) {
  struct stat status {};
  if (::lstat(path, &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != ::geteuid() ||
      now - status.st_mtime < kIdleSeconds) {
    return;
  }
  const Descriptor file(::open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  if (file && (::flock(file.get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK)) ::unlink(path);
}

}  // namespace

std::string temporary_path(const std::string& folder) {
  static std::atomic<uint64_t> count = 0;
  return concat(folder, kPrefix, ::getpid(), '-', count++);
}

void claim_and_sweep(int file, const std::string& folder) {
  ::flock(file, LOCK_EX | LOCK_NB);
  // The new file tells the time by the server's clock.
  struct stat own {};
  if (::fstat(file, &own) != 0 || !is_due(folder, own.st_mtime)) return;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    const std::filesystem::path& path = entry->path();
    if (is_temporary(path.filename().native())) remove_if_abandoned(path.c_str(), own.st_mtime);
  }
}

}  // namespace mlx_like::leftovers
