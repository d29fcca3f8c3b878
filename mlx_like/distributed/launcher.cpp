#include "mlx_like/distributed/launcher.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "mlx_like/base/error.h"

namespace mlx_like::distributed {
namespace {

struct Variables {
  const char* launcher;
  /// Set only in a process that the launcher started. A batch script has Slurm's other three too.
  const char* sign;
  const char* rank;
  const char* size;
  const char* local_rank;
  /// Whether `size` names a JSON file with an entry for each rank.
  bool is_listed = false;
};

/// A launcher may itself run under a later one.
constexpr Variables kLaunchers[] = {
    {"torchrun", "LOCAL_RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"mlx.launch", "MLX_RANK", "MLX_RANK", "MLX_WORLD_SIZE", "MLX_RANK"},
    {"mlx.launch", "MLX_RANK", "MLX_RANK", "MLX_HOSTFILE", "MLX_RANK", true},
    {"mlx.launch", "MLX_RANK", "MLX_RANK", "MLX_IBV_DEVICES", "MLX_RANK", true},
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"the mpiexec of MPICH or Intel MPI", "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE",
     "MPI_LOCALRANKID"},
    {"srun", "SLURM_STEP_NODELIST", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
    // Kubernetes' operators start one process on each machine, and give it no local rank.
    {"a job for torch.distributed", "MASTER_ADDR", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
};

/// Jobs that share a machine get different ports, above those that Linux hands out by itself.
constexpr int kFirstSlurmPort = 61000;
constexpr int kSlurmPorts = 4096;

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

/// Zero if it is not set.
int number(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return 0;
  const char* end = text + std::strlen(text);
  int value = -1;
  if (std::from_chars(text, end, value).ptr == end && value >= 0) return value;
  fail("init", variable, " is '", text, "', but must be a number that is not negative.");
}

/// The list of a job of one process may be an empty file.
int ranks_listed_by(const char* variable) {
  const std::string path = std::getenv(variable);
  std::ifstream file(path);
  if (path.empty() || (file && (file >> std::ws).eof())) return 1;
  const nlohmann::json list = nlohmann::json::parse(file, nullptr, /*allow_exceptions=*/false);
  if (list.is_array()) return static_cast<int>(list.size());
  fail("init", variable, " is '", path, "', but must name a file with a JSON list of the ranks.");
}

/// "node001" of "node[001-015,020],host2".
std::string first_host(std::string_view list) {
  std::string host;
  while (true) {
    const size_t stop = list.find_first_of(",[");
    host += list.substr(0, stop);
    const size_t close = list.find(']');
    if (stop == std::string_view::npos || list[stop] == ',' || close == std::string_view::npos) {
      return host;
    }
    host += list.substr(stop + 1, list.find_first_of("-,]", stop) - stop - 1);
    list.remove_prefix(close + 1);
  }
}

std::string address_of(const char* host, int port) {
  const bool is_ipv6 = std::strchr(host, ':') != nullptr && host[0] != '[';
  return concat(is_ipv6 ? concat('[', host, ']') : host, ':', port);
}

}  // namespace

std::optional<Launch> Launch::detect() {
  for (const Variables& names : kLaunchers) {
    if (!std::ranges::all_of(std::array{names.sign, names.rank, names.size}, is_set)) continue;
    const int rank = number(names.rank);
    const int size = names.is_listed ? ranks_listed_by(names.size) : number(names.size);
    if (rank >= size) {
      fail("init", names.rank, " is ", rank, ", but must be below ", names.size, ", ", size, ".");
    }
    const auto agrees = [&](const char* rank_name, const char* size_name) {
      return number(rank_name) == rank && number(size_name) == size;
    };
    const bool serves_mpi = agrees("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE") ||
                            (is_set("PMIX_RANK") && agrees("PMIX_RANK", "SLURM_NTASKS"));
    return Launch{names.launcher, names.sign, rank, size, number(names.local_rank), serves_mpi};
  }
  return std::nullopt;
}

std::string Launch::meeting_point() const {
  if (const char* given = std::getenv("NCCL_COMM_ID")) return given;
  if (const char* host = std::getenv("NCCL_HOST_IP"); host != nullptr && is_set("NCCL_PORT")) {
    return address_of(host, number("NCCL_PORT"));
  }
  const char* master = std::getenv("MASTER_ADDR");
  if (master != nullptr && is_set("MASTER_PORT")) {
    // The launcher's own store has MASTER_PORT.
    return address_of(master, number("MASTER_PORT") + 1);
  }
  if (const char* nodes = std::getenv("SLURM_STEP_NODELIST")) {
    const int64_t step = int64_t{number("SLURM_JOB_ID")} * 16 + number("SLURM_STEP_ID");
    return concat(first_host(nodes), ':', kFirstSlurmPort + step % kSlurmPorts);
  }
  fail<std::runtime_error>("nccl", launcher, " names no address for rank 0. Set NCCL_COMM_ID to ",
                           "its host and a free port, as host:port.");
}

}  // namespace mlx_like::distributed
