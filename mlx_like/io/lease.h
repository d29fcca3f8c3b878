#pragma once

#include <sys/stat.h>

#include <atomic>
#include <memory>
#include <string>

#include "mlx_like/io/descriptor.h"

namespace mlx_like {

/// A file that is open for reading, and keeps its contents as far as Linux lets it. Under a read
/// lease, whoever opens it to write, in any process, waits while it is copied to a file without a
/// name. If somebody has it open for writing already, it is copied at once.
class LeasedFile {
 public:
  /// The copy goes into `folder` if it can, and else into memory.
  static std::shared_ptr<LeasedFile> lease(Descriptor file, const struct stat& status,
                                           std::string folder);

  LeasedFile(Descriptor file, const struct stat& status, std::string folder);
  ~LeasedFile();

  /// The copy once there is one, and until then the original.
  int current() const { return is_copied_ ? copy_.get() : original_.get(); }
  /// Whether all that has been read so far from `source`, which `current` gave, was the first
  /// contents. If not, there may now be a copy that has them.
  bool vouches_for(int source);

 private:
  class Watch;

  bool is_undisturbed() const;
  bool looks_unchanged() const;
  /// Makes the copy and lets writers in. It needs the watch's lock.
  void settle();
  Descriptor make_copy() const;

  const Descriptor original_;
  const struct stat opened_;
  const std::string folder_;
  Descriptor copy_;
  std::atomic<bool> is_leased_ = false;
  std::atomic<bool> is_copied_ = false;
};

}  // namespace mlx_like
