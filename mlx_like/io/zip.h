// Zip archives, over minizip and zlib.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "mlx_like/io/bytes.h"

namespace mlx_like::zip {

inline constexpr size_t kMaxNameBytes = 0xFFFF;

struct Member {
  std::string name;
  /// Each read starts over from the first byte. One that reaches the last tests the checksum.
  std::shared_ptr<const Reader> contents;
};

/// Throws std::invalid_argument unless every member is stored or deflated, and lies in the file.
std::vector<Member> members_of(const std::shared_ptr<const Reader>& file);

/// Writes an archive whose bytes depend only on its members. They may be of any size.
class Builder {
 public:
  Builder(std::string_view op, Writer& file, bool compressed);
  ~Builder();

  void add(const std::string& name, const std::function<void(Writer&)>& write);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace mlx_like::zip
