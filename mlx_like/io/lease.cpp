#include "mlx_like/io/lease.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>

#include <cerrno>
#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/host/threads.h"

namespace mlx_like {
namespace {

bool take_lease(int file) {
  // The notice is a SIGIO by default, which kills. SIGURG is ignored, and soon has no addressee.
  if (::fcntl(file, F_SETSIG, SIGURG) != 0 || ::fcntl(file, F_SETLEASE, F_RDLCK) != 0) return false;
  ::fcntl(file, F_SETOWN, 0);
  return true;
}

/// Says whether it still kept writers out. The system ends a lease that makes one wait too long.
bool end_lease(int file) { return ::fcntl(file, F_SETLEASE, F_UNLCK) == 0; }

/// These refuse leases in the same words as a local file system does when a file has a writer.
bool is_on_network(int file) {
  constexpr uint32_t kCifs = 0xFF534D42;
  constexpr uint32_t kSmb2 = 0xFE534D42;
  struct statfs system {};
  ::fstatfs(file, &system);
  const auto type = static_cast<uint32_t>(system.f_type);
  return type == NFS_SUPER_MAGIC || type == kCifs || type == kSmb2;
}

bool copy_bytes(int from, const Descriptor& to, off_t size) {
  if (!to) return false;
  // Where the file system can, the first way shares the blocks.
  off_t done = 0;
  while (done<size&& ::copy_file_range(from, &done, to.get(), nullptr, size - done, 0)> 0) {
  }
  while (done<size&& ::sendfile(to.get(), from, &done, size - done)> 0) {
  }
  return done == size;
}

}  // namespace

/// Polls the leases while there are any. A signal would be quicker, but signals are the program's.
class LeasedFile::Watch {
 public:
  static Watch& instance() {
    static auto* const watch = new Watch;
    return *watch;
  }

  void add(const std::shared_ptr<LeasedFile>& file) {
    const std::lock_guard lock(mutex_);
    if (!has_thread_) start();
    file->is_leased_ = true;
    files_.push_back(file);
  }

  void settle(LeasedFile& file) {
    const std::lock_guard lock(mutex_);
    if (file.is_leased_) file.settle();
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{50};

  /// A lease belongs to an opening of a file, which a fork shares. So that either process may end
  /// its lease, the child gets an opening of its own.
  struct Bequest {
    std::shared_ptr<LeasedFile> file;
    Descriptor opening;
  };

  Watch() {
    ::pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork(); },
                     [] { instance().in_child(); });
  }

  void start() {
    start_thread("mlx_like lease", [this] { run(); });
    has_thread_ = true;
  }

  void run() {
    while (true) {
      std::this_thread::sleep_for(kPeriod);
      const std::lock_guard lock(mutex_);
      std::erase_if(files_, [](const std::weak_ptr<LeasedFile>& watched) {
        const std::shared_ptr<LeasedFile> file = watched.lock();
        if (file && file->is_leased_ && !file->is_undisturbed()) file->settle();
        return !file || !file->is_leased_;
      });
      has_thread_ = !files_.empty();
      if (!has_thread_) return;
    }
  }

  void before_fork() {
    mutex_.lock();
    for (const std::weak_ptr<LeasedFile>& watched : files_) {
      const std::shared_ptr<LeasedFile> file = watched.lock();
      if (!file || !file->is_leased_) continue;
      const std::string path = concat("/proc/self/fd/", file->original_.get());
      Descriptor opening(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
      if (opening && !take_lease(opening.get())) opening = Descriptor();
      if (!opening && !file->is_undisturbed()) file->settle();
      if (file->is_leased_) bequests_.push_back({file, std::move(opening)});
    }
  }

  void after_fork() {
    bequests_.clear();
    mutex_.unlock();
  }

  void in_child() {
    has_thread_ = false;
    try {
      if (!bequests_.empty()) start();
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it goes without leases.
    }
    for (const auto& [file, opening] : bequests_) {
      file->is_leased_ =
          has_thread_ && opening && ::dup3(opening.get(), file->original_.get(), O_CLOEXEC) >= 0;
    }
    after_fork();
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<LeasedFile>> files_;
  std::vector<Bequest> bequests_;
  bool has_thread_ = false;
};

LeasedFile::LeasedFile(Descriptor file, const struct stat& status, std::string folder)
    : original_(std::move(file)), opened_(status), folder_(std::move(folder)) {}

LeasedFile::~LeasedFile() {
  if (is_leased_) end_lease(original_.get());
}

std::shared_ptr<LeasedFile> LeasedFile::lease(Descriptor file, const struct stat& status,
                                              std::string folder) {
  auto leased = std::make_shared<LeasedFile>(std::move(file), status, std::move(folder));
  const int original = leased->original_.get();
  if (take_lease(original)) {
    Watch::instance().add(leased);
    return leased;
  }
  if (errno == EAGAIN && !is_on_network(original)) {
    leased->copy_ = leased->make_copy();
    leased->is_copied_ = leased->copy_ && leased->looks_unchanged();
  }
  // A store through a mapping moves the time of change only if its page is clean.
  if (!leased->is_copied_) ::fdatasync(original);
  return leased;
}

bool LeasedFile::vouches_for(int source) {
  if (source != original_.get() || is_undisturbed()) return true;
  if (is_leased_) Watch::instance().settle(*this);
  return !is_copied_ && looks_unchanged();
}

bool LeasedFile::is_undisturbed() const {
  return is_leased_ && ::fcntl(original_.get(), F_GETLEASE) == F_RDLCK;
}

bool LeasedFile::looks_unchanged() const {
  struct stat now {};
  return ::fstat(original_.get(), &now) == 0 && now.st_size == opened_.st_size &&
         now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
}

void LeasedFile::settle() {
  copy_ = make_copy();
  const bool was_kept = end_lease(original_.get()) || looks_unchanged();
  if (!was_kept) copy_ = Descriptor();
  is_copied_ = static_cast<bool>(copy_);
  is_leased_ = false;
}

Descriptor LeasedFile::make_copy() const {
  Descriptor copy(::open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  if (copy_bytes(original_.get(), copy, opened_.st_size)) return copy;
  copy = Descriptor(::memfd_create("mlx_like load", MFD_CLOEXEC));
  return copy_bytes(original_.get(), copy, opened_.st_size) ? std::move(copy) : Descriptor();
}

}  // namespace mlx_like
