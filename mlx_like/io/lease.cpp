#include "mlx_like/io/lease.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <csignal>
#include <mutex>
#include <thread>
#include <vector>

#include "mlx_like/runtime/host/threads.h"

namespace mlx_like {

/// Polls the leases while there are any. A signal would be quicker, but signals are the program's.
struct LeasedFile::Watch {
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// A forked child starts afresh, since it has no thread and may have a locked mutex.
  static Watch& of_this_process() {
    static std::atomic<Watch*> instance = new Watch;
    Watch* watch = instance;
    if (watch->process != ::getpid()) instance = watch = new Watch;
    return *watch;
  }

  void add(const std::shared_ptr<LeasedFile>& file) {
    const std::lock_guard lock(mutex);
    if (!has_thread) start_thread("mlx_like lease", [this] { run(); });
    has_thread = true;
    added.push_back(file);
  }

  void run() {
    std::vector<std::weak_ptr<LeasedFile>> files;
    while (true) {
      std::this_thread::sleep_for(kPeriod);
      std::erase_if(files, settle);
      const std::lock_guard lock(mutex);
      files.insert(files.end(), added.begin(), added.end());
      added.clear();
      has_thread = !files.empty();
      if (!has_thread) return;
    }
  }

  /// Lets a waiting writer in, and says whether the lease has ended.
  static bool settle(const std::weak_ptr<LeasedFile>& watched) {
    const std::shared_ptr<LeasedFile> file = watched.lock();
    if (!file) return true;
    if (::fcntl(file->original(), F_GETLEASE) == F_RDLCK) return false;
    if (!file->copy_to(
            Descriptor(::open(file->folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)))) {
      file->copy_to(Descriptor(::memfd_create("mlx_like load", MFD_CLOEXEC)));
    }
    file->release();
    return true;
  }

  const pid_t process = ::getpid();
  std::mutex mutex;
  std::vector<std::weak_ptr<LeasedFile>> added;
  bool has_thread = false;
};

LeasedFile::LeasedFile(Descriptor file, const struct stat& status, std::string folder)
    : original_(std::move(file)), opened_(status), folder_(std::move(folder)) {}

LeasedFile::~LeasedFile() { release(); }

std::shared_ptr<const LeasedFile> LeasedFile::lease(Descriptor file, const struct stat& status,
                                                    std::string folder) {
  const auto leased = std::make_shared<LeasedFile>(std::move(file), status, std::move(folder));
  // The notice is a SIGIO by default, which kills. SIGURG is ignored, and soon has no addressee.
  const int number = leased->original();
  if (::fcntl(number, F_SETSIG, SIGURG) == 0 && ::fcntl(number, F_SETLEASE, F_RDLCK) == 0) {
    ::fcntl(number, F_SETOWN, 0);
    Watch::of_this_process().add(leased);
  }
  return leased;
}

bool LeasedFile::copy_to(Descriptor target) {
  if (!target) return false;
  for (off_t done = 0; done < opened_.st_size;) {
    if (::sendfile(target.get(), original(), &done, opened_.st_size - done) <= 0) return false;
  }
  // The system lets a writer in after a time, lease or no lease.
  if (!is_unchanged()) return true;
  copy_ = std::move(target);
  is_copied_ = true;
  return true;
}

bool LeasedFile::is_unchanged() const {
  struct stat now {};
  return ::fstat(original(), &now) == 0 && now.st_size == opened_.st_size &&
         now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
}

void LeasedFile::release() const {
  if (owner_ == ::getpid()) ::fcntl(original(), F_SETLEASE, F_UNLCK);
}

}  // namespace mlx_like
