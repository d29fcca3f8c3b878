#include "mlx_like/io/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "mlx_like/base/error.h"

namespace mlx_like {

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  if (path_.find('\0') != std::string::npos) fail("load", "The path contains a null character.");
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail_because(std::generic_category().message(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail_because("it is not a regular file");
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(uint64_t offset, void* to, uint64_t bytes) const {
  for (uint64_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(to) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count == 0) fail_because("it shrank while it was being read");
    if (count < 0 && errno != EINTR) fail_because(std::generic_category().message(errno));
    if (count > 0) done += count;
  }
}

void InputFile::fail_because(const std::string& cause) const {
  fail<std::runtime_error>("load", "Cannot read '", path_, "': ", cause, ".");
}

}  // namespace mlx_like
