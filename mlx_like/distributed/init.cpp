#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "mlx_like/base/error.h"
#include "mlx_like/distributed/channel.h"
#include "mlx_like/distributed/distributed.h"
#include "mlx_like/distributed/launcher.h"
#include "mlx_like/runtime/devices.h"

namespace mlx_like::distributed {
namespace {

constexpr std::string_view kBackends[] = {"any", "ring", "mpi", "nccl", "jaccl"};
/// NCCL's kernels go before others, which may be waiting for them on other GPUs.
constexpr int kNcclPriority = -1;

/// What a check throws, or nothing.
std::string objection_of(const std::function<void()>& check) {
  try {
    check();
    return {};
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

NcclProvider& nccl_provider() {
  if (device_count(Device::gpu) == 0) fail<std::runtime_error>("nccl", "There is no GPU.");
  Backend& backend = backend_of(Device::gpu);
  auto* provider = dynamic_cast<NcclProvider*>(&backend);
  if (provider == nullptr) fail<std::runtime_error>("nccl", "The GPUs are not CUDA's.");
  provider->check_nccl();
  return *provider;
}

/// The GPU that the program has made its default, or else that of its place on the machine.
Device own_gpu(const Launch& launch) {
  const Device chosen = default_device();
  if (chosen.type == Device::gpu && chosen.index != 0) return chosen;
  return {Device::gpu, launch.local_rank % device_count(Device::gpu)};
}

int64_t machine_identity() {
  char name[256] = {};
  gethostname(name, sizeof(name) - 1);
  return static_cast<int64_t>(std::hash<std::string_view>{}(name));
}

/// Has NCCL meet at an address, without leaving that set for other users of the library.
class MeetingPoint {
 public:
  explicit MeetingPoint(const std::string& address) { setenv(kVariable, address.c_str(), 1); }
  ~MeetingPoint() {
    if (!was_set_) unsetenv(kVariable);
  }
  MeetingPoint(const MeetingPoint&) = delete;
  MeetingPoint& operator=(const MeetingPoint&) = delete;

 private:
  static constexpr const char* kVariable = "NCCL_COMM_ID";
  const bool was_set_ = std::getenv(kVariable) != nullptr;
};

/// The groups of all the processes. A library that is missing is an *objection*, after which
/// another may serve. A failure while connecting is an error.
class World {
 public:
  Group init(bool strict, const std::string& backend) {
    const std::lock_guard lock(mutex_);
    if (!outcomes_.contains(backend)) {
      const Outcome outcome = connect(backend);
      outcomes_.emplace(backend, outcome);
      const auto any = outcomes_.find("any");
      if (outcome.objection.empty() && (any == outcomes_.end() || !any->second.objection.empty())) {
        outcomes_.insert_or_assign("any", outcome);
      }
    }
    const Outcome& outcome = outcomes_.at(backend);
    if (strict && !outcome.objection.empty()) {
      fail<std::runtime_error>("init", outcome.objection,
                               " Without `strict`, the group is this process alone.");
    }
    return outcome.group;
  }

 private:
  struct Outcome {
    Group group;
    std::string objection;
  };

  Outcome connect(const std::string& backend) {
    const auto channels = std::make_shared<Channels>();
    const std::optional<Launch> launch = Launch::detect();
    if (!launch) return {Group(channels), "No mpirun, torchrun or srun started this process."};
    collective_timeout();  // A bad setting is reported here, and not by the first collective.

    std::string objection;
    if (backend == "mpi" || backend == "any") {
      objection = join_mpi(*launch);
      channels->mpi = mpi_;
    }
    if (backend == "nccl" || backend == "any") {
      const std::string own = join_nccl(*launch, /*is_demanded=*/backend == "nccl");
      objection = backend == "any" ? concat(objection, ' ', own) : own;
      channels->nccl = nccl_;
    }
    if (channels->mpi || channels->nccl) {
      if (default_device().type == Device::gpu) set_default_device(own_gpu(*launch));
      return {Group(channels), {}};
    }
    objection = concat("Nothing connects the ", launch->size, " processes of ", launch->launcher,
                       ". ", objection);
    if (launch->size > 1) {
      fail<std::runtime_error>("init", objection, " To run this process alone, unset ",
                               launch->sign, ".");
    }
    return {Group(channels), objection};
  }

  // Each returns its objection, or connects.

  std::string join_mpi(const Launch& launch) {
    if (mpi_) return {};
    if (!launch.serves_mpi) return "[mpi] It needs the mpirun of Open MPI, or srun --mpi=pmix.";
    std::string objection = objection_of(check_mpi);
    if (objection.empty()) mpi_ = {connect_by_mpi(), new_stream(Device::cpu)};
    return objection;
  }

  std::string join_nccl(const Launch& launch, bool is_demanded) {
    if (nccl_) return {};
    std::string objection = is_demanded || default_device().type == Device::gpu
                                ? objection_of(nccl_provider)
                                : "[nccl] The default device is not a GPU.";
    std::string address;
    if (join_mpi(launch).empty()) {
      objection = agree_on_nccl(launch, objection);
    } else if (objection.empty()) {
      objection = objection_of([&] { address = launch.meeting_point(); });
    }
    if (!objection.empty()) return objection;

    NcclProvider& provider = nccl_provider();
    std::optional<MeetingPoint> meeting;
    if (!mpi_) meeting.emplace(address);
    NcclProvider::Id id{};
    if (!mpi_ || launch.rank == 0) id = provider.make_nccl_id();
    if (mpi_) std::copy_n(mpi_->share(id).begin(), id.size(), id.begin());
    const Device gpu = own_gpu(launch);
    nccl_ = {{provider.connect_by_nccl(gpu.index, id, launch.rank, launch.size), launch.rank,
              launch.size},
             new_stream(gpu, kNcclPriority)};
    return {};
  }

  /// Either all the members use NCCL or none does. It refuses two on one GPU.
  std::string agree_on_nccl(const Launch& launch, const std::string& own_objection) const {
    const int64_t own[] = {
        machine_identity(),
        own_objection.empty() ? nccl_provider().bus_address(own_gpu(launch).index) : -1};
    const std::vector<int64_t> all = mpi_.value().share(own);
    if (!own_objection.empty()) return own_objection;
    std::set<std::pair<int64_t, int64_t>> gpus;
    for (size_t i = 0; i < all.size(); i += 2) {
      if (all[i + 1] < 0) return concat("[nccl] Rank ", i / 2, " cannot use it.");
      if (!gpus.emplace(all[i], all[i + 1]).second) {
        return concat("[nccl] Rank ", i / 2, " shares its GPU with another rank.");
      }
    }
    return {};
  }

  std::mutex mutex_;
  std::optional<Channel> mpi_;
  std::optional<Channel> nccl_;
  std::map<std::string, Outcome> outcomes_;
};

}  // namespace

bool is_available(const std::string& backend) {
  return ((backend == "any" || backend == "mpi") && objection_of(check_mpi).empty()) ||
         ((backend == "any" || backend == "nccl") && objection_of(nccl_provider).empty());
}

Group init(bool strict, const std::string& backend) {
  if (std::ranges::count(kBackends, backend) == 0) {
    fail("init", "The backend is '", backend,
         "', but must be 'any', 'ring', 'mpi', 'nccl' or 'jaccl'.");
  }
  static auto* const world = new World;
  // These name MLX's own transports, whose collectives any library gives.
  return world->init(strict, backend == "ring" || backend == "jaccl" ? "any" : backend);
}

}  // namespace mlx_like::distributed
