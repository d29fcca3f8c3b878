#include "mlx_like/base/machine.h"

#include <catch2/catch.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace mlx_like {
namespace {

namespace fs = std::filesystem;

/// The files that Linux would show a process.
class Accounts {
 public:
  Accounts() {
    REQUIRE(mkdtemp(root_.data()) != nullptr);
    put("/proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable: 5000 kB\n");
  }
  ~Accounts() { fs::remove_all(root_); }

  void put(const std::string& file, const std::string& text) const {
    fs::create_directories(fs::path(root_ + file).parent_path());
    std::ofstream(root_ + file) << text;
  }
  Machine machine() const { return Machine(root_); }

 private:
  std::string root_ = fs::temp_directory_path() / "machine-XXXXXX";
};

TEST_CASE("without control groups, the page cache counts as available and nothing is limited") {
  const Accounts accounts;
  CHECK_FALSE(accounts.machine().core_quota());
  CHECK(accounts.machine().available_memory() == 5000 << 10);
}

TEST_CASE("the tightest of a control group and those above it binds") {
  const Accounts accounts;
  accounts.put("/proc/self/cgroup", "0::/pod/job\n");
  accounts.put("/proc/self/mountinfo",
               "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  accounts.put("/sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  accounts.put("/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  accounts.put("/sys/fs/cgroup/pod/memory.max", "max\n");
  accounts.put("/sys/fs/cgroup/pod/job/memory.max", "1000000\n");
  accounts.put("/sys/fs/cgroup/pod/job/memory.current", "900000\n");
  accounts.put("/sys/fs/cgroup/pod/job/memory.stat",
               "anon 300000\ninactive_file 400000\nactive_file 200000\n");
  CHECK(accounts.machine().core_quota() == 3);
  CHECK(accounts.machine().total_memory() == 1000000);
  CHECK(accounts.machine().available_memory() == 700000);
}

TEST_CASE("a container of the first version finds its group at the top of the mount") {
  const Accounts accounts;
  accounts.put("/proc/self/cgroup",
               "5:cpuset:/\n4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n");
  accounts.put("/proc/self/mountinfo",
               "31 20 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
               "32 20 0:28 /docker/a /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
               "33 20 0:29 /docker/a /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n");
  accounts.put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  accounts.put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK_FALSE(accounts.machine().core_quota());
  accounts.put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  accounts.put("/sys/fs/cgroup/memory/memory.limit_in_bytes", "2000000\n");
  CHECK(accounts.machine().core_quota() == 1);
  CHECK(accounts.machine().total_memory() == 2000000);
}

}  // namespace
}  // namespace mlx_like
