#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "mlx_like/runtime/memory/buffer.h"
#include "tests/cpp/runtime/schedule.h"

namespace mlx_like::testing {

/// While it lasts, each GPU has only so much room for new values.
class Crowding {
 public:
  Crowding(Scarcity scarcity, size_t room, bool pins_little);
  ~Crowding();
  Crowding(const Crowding&) = delete;
  Crowding& operator=(const Crowding&) = delete;

  /// The most that any GPU has had in use meanwhile.
  size_t peak() const;
  /// What it holds in the pools itself.
  size_t own_memory() const;

 private:
  /// Memory that the pool does not know of, as another framework's would be.
  struct Ballast {
    Place place;
    void* memory;
    size_t bytes;
  };

  void fill(Place place, size_t room);

  const size_t pinned_limit_;
  std::vector<Place> gpus_;
  std::vector<Ballast> ballast_;
  std::vector<std::shared_ptr<Buffer>> slab_keepers_;
};

}  // namespace mlx_like::testing
