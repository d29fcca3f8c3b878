#include "backend/cuda/jit/known_sources.h"

#include <mutex>
#include <unordered_map>

#include "backend/cuda/jit/source.h"

namespace mlx_like::cuda {
namespace {

/// With more, it starts afresh.
constexpr size_t kMaxSources = 1024;

struct Source {
  std::shared_ptr<const Program> program;
  Variant variant;
  std::string text;
};

struct Sources {
  std::mutex mutex;
  std::unordered_multimap<size_t, Source> by_program;
};

}  // namespace

std::string known_fused_source(const std::shared_ptr<const Program>& program,
                               const Profile& profile, const Variant& variant) {
  static auto* const sources = new Sources;
  const size_t hash = hash_of(*program);
  const std::lock_guard lock(sources->mutex);
  for (auto [same, end] = sources->by_program.equal_range(hash); same != end; ++same) {
    const Source& source = same->second;
    if (source.variant == variant && *source.program == *program) return source.text;
  }
  if (sources->by_program.size() == kMaxSources) sources->by_program.clear();
  std::string text = fused_source(*program, profile, variant);
  sources->by_program.emplace(hash, Source{program, variant, text});
  return text;
}

}  // namespace mlx_like::cuda
