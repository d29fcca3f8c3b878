#include "mlx_like/base/machine.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <string_view>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/base/integers.h"

namespace mlx_like {
namespace {

constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();

bool lists(const std::string& commas, std::string_view item) {
  return concat(',', commas, ',').find(concat(',', item, ',')) != std::string::npos;
}

/// The positive numbers that a file starts with. No limit is written "max" or "-1".
std::vector<int64_t> limits_in(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; file >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

uint64_t number_in(const std::string& path, uint64_t otherwise) {
  const std::vector<int64_t> numbers = limits_in(path);
  return numbers.empty() ? otherwise : numbers[0];
}

/// From a file whose lines each have a name and a number.
std::optional<uint64_t> entry_in(const std::string& path, std::string_view name) {
  std::ifstream file(path);
  std::string word;
  for (uint64_t number = 0; file >> word >> number;) {
    if (word == name) return number;
    std::getline(file, word);
  }
  return std::nullopt;
}

/// The process's group: in the first version's hierarchy of the controller, or else in the second
/// version's only one.
struct Membership {
  Membership(const std::string& root, std::string_view controller) {
    std::ifstream file(root + "/proc/self/cgroup");
    for (std::string number, controllers, group; std::getline(file, number, ':') &&
                                                 std::getline(file, controllers, ':') &&
                                                 std::getline(file, group);) {
      if (!controllers.empty() && !lists(controllers, controller)) continue;
      path = group;
      is_first_version = !controllers.empty();
      if (is_first_version) return;
    }
  }

  std::string path;
  bool is_first_version = false;
};

/// The folders, with their final slashes, of the process's group and of those above it.
std::vector<std::string> groups_of(const std::string& root, std::string_view controller) {
  const Membership own(root, controller);
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::string skipped, top, folder, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
    std::istringstream(line.substr(std::min(line.find(" - "), line.size()))) >> skipped >> type >>
        skipped >> options;
    if (own.is_first_version ? type != "cgroup" || !lists(options, controller) : type != "cgroup2")
      continue;
    // A container mounts only its own part of the hierarchy.
    if (top == "/") top.clear();
    if (!(own.path + '/').starts_with(top + '/')) continue;
    const std::string below = own.path.substr(top.size()) + '/';
    std::vector<std::string> groups;
    for (size_t end = 0; end < below.size(); ++end) {
      if (below[end] == '/') groups.push_back(concat(root, folder, below.substr(0, end + 1)));
    }
    return groups;
  }
  return {};
}

uint64_t memory_limit_of(const std::string& group) {
  return number_in(group + "memory.max", number_in(group + "memory.limit_in_bytes", kNoLimit));
}

uint64_t unreclaimable_memory_of(const std::string& group) {
  uint64_t used =
      number_in(group + "memory.current", number_in(group + "memory.usage_in_bytes", 0));
  for (const std::string cache : {"inactive_file", "active_file"}) {
    // In the first version only the totals count the groups below.
    const std::string accounts = group + "memory.stat";
    used -= std::min(
        used, entry_in(accounts, "total_" + cache).value_or(entry_in(accounts, cache).value_or(0)));
  }
  return used;
}

uint64_t installed_memory() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

}  // namespace

std::optional<int> Machine::core_quota() const {
  std::optional<int> quota;
  for (const std::string& group : groups_of(root_, "cpu")) {
    std::vector<int64_t> times = limits_in(group + "cpu.max");
    for (const char* file : {"cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      for (const int64_t time : limits_in(group + file)) times.push_back(time);
    }
    if (times.size() != 2) continue;
    const auto cores = static_cast<int>(ceil_div(times[0], times[1]));
    quota = std::min(quota.value_or(cores), cores);
  }
  return quota;
}

uint64_t Machine::total_memory() const {
  uint64_t bytes = installed_memory();
  for (const std::string& group : groups_of(root_, "memory")) {
    bytes = std::min(bytes, memory_limit_of(group));
  }
  return bytes;
}

uint64_t Machine::available_memory() const {
  const std::optional<uint64_t> kibibytes = entry_in(root_ + "/proc/meminfo", "MemAvailable:");
  uint64_t bytes = kibibytes ? *kibibytes << 10 : installed_memory();
  for (const std::string& group : groups_of(root_, "memory")) {
    const uint64_t limit = memory_limit_of(group);
    if (limit >= installed_memory()) continue;
    bytes = std::min(bytes, limit - std::min(limit, unreclaimable_memory_of(group)));
  }
  return bytes;
}

}  // namespace mlx_like
