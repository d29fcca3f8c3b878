#pragma once

#include <optional>
#include <string>

namespace mlx_like::distributed {

/// What the environment says of how this process was started.
struct Launch {
  /// Nothing if no launcher started it.
  static std::optional<Launch> detect();

  /// The "host:port" at which rank 0 awaits the others for NCCL. It throws if nothing names a host.
  std::string meeting_point() const;

  std::string launcher;
  /// The variable that tells of the launcher.
  std::string sign;
  int rank;
  int size;
  /// Its position among the processes of its machine.
  int local_rank;
  /// Whether MPI would find the same processes.
  bool serves_mpi;
};

}  // namespace mlx_like::distributed
