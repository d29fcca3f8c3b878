#include "mlx_like/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>

#include "mlx_like/base/error.h"
#include "mlx_like/io/lease.h"
#include "mlx_like/io/leftovers.h"

namespace mlx_like {
namespace {

/// A file up to this size is copied into memory, so that many small loads hold no descriptors.
constexpr int64_t kMaxSnapshotBytes = 4 << 20;
constexpr int kMaxLinks = 40;

std::string last_error() { return std::generic_category().message(errno); }

void check_path(std::string_view op, const std::string& path) {
  if (path.find('\0') != std::string::npos) fail(op, "The path contains a null character.");
}

/// With its final slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

[[noreturn]] void fail_to_read(const std::string& path, const std::string& cause) {
  fail<std::runtime_error>("load", "Cannot read '", path, "': ", cause, ".");
}

/// Says why it failed, if it did.
std::optional<std::string> read_fully(int file, uint64_t offset, void* to, uint64_t bytes) {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(file, static_cast<char*>(to) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count == 0) return "it shrank while it was being read";
    if (count < 0 && errno != EINTR) return last_error();
    if (count > 0) done += count;
  }
  return std::nullopt;
}

class InputFile final : public Reader {
 public:
  InputFile(const std::string& path, Descriptor file, const struct stat& status)
      : Reader(path, status.st_size),
        file_(LeasedFile::lease(std::move(file), status, folder_of(path))) {}

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    const int source = file_->current();
    std::optional<std::string> failure = read_fully(source, offset, to, bytes);
    if (!file_->vouches_for(source)) {
      failure = source != file_->current()
                    ? read_fully(file_->current(), offset, to, bytes)
                    : "it was overwritten after it was loaded. Evaluate the arrays before that";
    }
    if (failure) fail_to_read(name(), *failure);
  }

 private:
  std::shared_ptr<LeasedFile> file_;
};

/// A new file, which is gone unless it is committed. Where the file system allows, it has no name
/// until then, so that not even a killed process leaves it behind. Elsewhere a later save removes
/// it.
class OutputFile final : public Writer {
 public:
  OutputFile(std::string_view op, const std::string& path) : op_(op), path_(path), target_(path) {
    follow_links();
    struct stat old {};
    const bool exists = ::stat(target_.c_str(), &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) fail_because("it is not a regular file");
    check(!exists || ::faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) == 0);
    create(exists ? old.st_mode & S_IRWXU : DEFFILEMODE);
    if (!exists) return;
    // Only root may give a file away, and some file systems have neither owners nor modes.
    if (::fchown(file_.get(), old.st_uid, old.st_gid) != 0) {
      std::ignore = ::fchown(file_.get(), static_cast<uid_t>(-1), old.st_gid);
    }
    ::fchmod(file_.get(), old.st_mode & ACCESSPERMS);
  }

  ~OutputFile() override {
    if (!temporary_.empty()) ::unlink(temporary_.c_str());
  }

  void write(const void* from, uint64_t bytes) override {
    for (uint64_t done = 0; done < bytes;) {
      const ssize_t count =
          ::write(file_.get(), static_cast<const char*>(from) + done, bytes - done);
      check(count >= 0 || errno == EINTR);
      if (count > 0) done += count;
    }
  }

  void seek(uint64_t offset) override {
    check(::lseek(file_.get(), static_cast<off_t>(offset), SEEK_SET) >= 0);
  }

  void commit() {
    check(::fdatasync(file_.get()) == 0 || errno == EINVAL);
    if (temporary_.empty()) {
      // A link cannot replace a file.
      if (link_as(target_)) return;
      name_by([this](const std::string& name) { return link_as(name); });
    }
    check(::rename(temporary_.c_str(), target_.c_str()) == 0);
    temporary_.clear();
  }

 private:
  void create(mode_t mode) {
    file_ = Descriptor(::open(folder_of(target_).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    if (file_ && ::access(own_path().c_str(), F_OK) == 0) return;
    name_by([&](const std::string& name) {
      file_ = Descriptor(::open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
      return static_cast<bool>(file_);
    });
    leftovers::claim_and_sweep(file_.get(), folder_of(target_));
  }

  /// Offers temporary names until one is free.
  void name_by(const std::function<bool(const std::string&)>& take) {
    while (temporary_.empty()) {
      const std::string name = leftovers::temporary_path(folder_of(target_));
      if (take(name)) temporary_ = name;
      check(!temporary_.empty() || errno == EEXIST);
    }
  }

  std::string own_path() const { return concat("/proc/self/fd/", file_.get()); }

  bool link_as(const std::string& name) const {
    return ::linkat(AT_FDCWD, own_path().c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  }

  /// The last link may lead to a file that does not exist yet.
  void follow_links() {
    for (int links = 0; links < kMaxLinks; ++links) {
      char text[PATH_MAX];
      const ssize_t length = ::readlink(target_.c_str(), text, sizeof text);
      if (length <= 0) return;
      target_ = (text[0] == '/' ? "" : folder_of(target_)) + std::string(text, length);
    }
    fail_because("its symbolic links form a loop");
  }

  void check(bool is_done) const {
    if (!is_done) fail_because(last_error());
  }

  [[noreturn]] void fail_because(const std::string& cause) const {
    fail<std::runtime_error>(op_, "Cannot write '", path_, "': ", cause, ".");
  }

  std::string_view op_;
  std::string path_;
  std::string target_;
  std::string temporary_;
  Descriptor file_;
};

}  // namespace

std::shared_ptr<const Reader> open_file(const std::string& path) {
  check_path("load", path);
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file) fail_to_read(path, last_error());
  struct stat status {};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail_to_read(path, "it is not a regular file");
  }
  if (status.st_size > kMaxSnapshotBytes) {
    return std::make_shared<InputFile>(path, std::move(file), status);
  }
  std::string bytes(status.st_size, '\0');
  if (const auto failure = read_fully(file.get(), 0, bytes.data(), bytes.size())) {
    fail_to_read(path, *failure);
  }
  return std::make_shared<MemoryReader>(path, std::move(bytes));
}

void replace_file(std::string_view op, std::string path, std::string_view extension,
                  const std::function<void(Writer&)>& write) {
  check_path(op, path);
  if (!path.ends_with(extension)) path += extension;
  OutputFile file(op, path);
  write(file);
  file.commit();
}

}  // namespace mlx_like
