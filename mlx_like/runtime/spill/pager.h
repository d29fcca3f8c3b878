#pragma once

#include <memory>
#include <span>
#include <vector>

#include "mlx_like/runtime/spill/eviction_policy.h"
#include "mlx_like/runtime/spill/spill_copier.h"

namespace mlx_like {

/// Makes room on a GPU for one task, by spilling the values that are needed last. Only one exists
/// at a time, and no other task uses a GPU's memory meanwhile (pressure.h). It waits only for work
/// that is with a device, so held work delays nobody, and its buffers can be spilled like any.
///
/// Every buffer that it is given is on a GPU.
class Pager {
 public:
  Pager(Task& task, Queue& queue, std::vector<std::shared_ptr<Marker>>& markers);
  ~Pager();
  Pager(const Pager&) = delete;
  Pager& operator=(const Pager&) = delete;

  /// Tells of the task's steps, in order, before the first one runs.
  void expect(std::span<Buffer* const> buffers) { eviction_.expect(buffers); }

  /// Gives a step's buffers memory, and their values if they have any, ahead of the queue's next
  /// work. Throws OutOfMemory if they cannot be on the GPU together.
  void provide(std::span<Buffer* const> buffers);
  /// The same, if that moves nothing and needs no wait.
  bool provide_if_easy(Buffer& buffer);
  /// Tells that the work on these buffers has been given to the queue.
  void note_launched(std::span<Buffer* const> buffers);

  /// Takes the memory of a value that nobody needs any more.
  void discard(Buffer& buffer);
  /// Instead of an upload: leaves the value spilled, if its source can be its backing.
  static bool leave_on_host(Buffer& target);

 private:
  /// Memory that has no value, and still counts as active.
  struct Spare {
    Block block;
    Moments uses;
  };

  bool provide_without_spilling(Buffer& buffer);
  bool take_spare(Buffer& buffer);
  bool take_from_pool(Buffer& buffer, bool may_trim);
  void fill(Buffer& buffer, Spare memory);
  void make_room(Buffer& buffer, std::span<Buffer* const> busy);
  void spill(Buffer& victim);
  void release_spares();
  void note_use(Buffer& buffer);
  [[noreturn]] void refuse(std::span<Buffer* const> buffers) const;

  Task& task_;
  Queue& queue_;
  Pool& pool_;
  EvictionPolicy eviction_;
  SpillCopier copier_;
  std::vector<Spare> spares_;
  /// The end of the task's work so far, once it has been asked for.
  Moment now_;
};

}  // namespace mlx_like
