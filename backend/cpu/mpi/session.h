#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/mpi/library.h"

namespace mlx_like::mpi {

/// The process's use of MPI, from its start to the exit.
///
/// A process that fails or exits sends every other a *notice*, with the number of calls that they
/// have finished together. Whoever waits in a later call then fails at once, and not by timeout.
class Session {
 public:
  /// The tag of the users' messages.
  static constexpr int kTag = 0;
  /// Starts a nonblocking call.
  using Start = std::function<int(Request*)>;

  /// The first call starts MPI, unless the program has.
  static Session& get();

  Comm world() const { return world_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  /// Makes a call in which these ranks of the world take part, and waits for it. If that fails, MPI
  /// may use the call's memory for ever.
  void call(std::string_view op, std::span<const int> partners, const Start& start);

  /// Makes a call that waits for nobody, or only for members that have just answered.
  void call_briefly(std::string_view op, const std::function<int()>& function);

  /// Makes every later call fail with this reason, and tells the others.
  void stop(const std::string& reason);

 private:
  struct Notice {
    uint64_t shared_calls = 0;
    /// Empty after an exit.
    char reason[504] = {};
  };

  Session();

  /// Excludes the thread that exits. It throws unless MPI may be called.
  std::unique_lock<std::mutex> enter(std::string_view op);
  void wait(std::string_view op, std::span<const int> partners, Request request);
  void check_notices(std::string_view op, std::span<const int> partners);
  void send_notices(const std::string& reason);
  bool is_finalized() const;
  void leave(int exit_status);

  const Library& mpi_ = library();
  const pid_t process_;
  bool started_mpi_ = false;
  Comm world_ = nullptr;
  int rank_ = 0;
  int size_ = 0;

  std::mutex mutex_;
  std::string failure_;
  /// Some member may never reach MPI_Finalize, which waits for them all.
  bool has_timed_out_ = false;
  /// By rank.
  std::vector<uint64_t> shared_calls_;
  std::vector<Notice> sent_;
  std::map<int, Notice> received_;
};

}  // namespace mlx_like::mpi
