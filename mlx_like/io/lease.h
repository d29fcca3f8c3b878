#pragma once

#include <sys/stat.h>

#include <atomic>
#include <memory>
#include <string>

#include "mlx_like/io/descriptor.h"

namespace mlx_like {

/// A file that is open for reading. If Linux grants a read lease on it, whoever opens it to write,
/// in any process, waits while a thread of ours copies its contents to a file without a name.
class LeasedFile {
 public:
  /// The copy goes into `folder` if it can, and else into memory.
  static std::shared_ptr<const LeasedFile> lease(Descriptor file, const struct stat& status,
                                                 std::string folder);

  LeasedFile(Descriptor file, const struct stat& status, std::string folder);
  ~LeasedFile();

  int original() const { return original_.get(); }
  /// The copy once there is one, and until then the original.
  int current() const { return is_copied_ ? copy_.get() : original(); }
  /// Whether the original has the size and the time of change that it had at first.
  bool is_unchanged() const;

 private:
  struct Watch;

  bool copy_to(Descriptor target);
  void release() const;

  const Descriptor original_;
  const struct stat opened_;
  const std::string folder_;
  /// A forked child shares the lease, and leaves it to its parent.
  const pid_t owner_ = ::getpid();
  Descriptor copy_;
  std::atomic<bool> is_copied_ = false;
};

}  // namespace mlx_like
