// Streams that differ from thread to thread.
#pragma once

#include <memory>
#include <string>

#include "mlx_like/runtime/stream.h"

namespace mlx_like {

/// Stands for a different stream in each thread, which is made when that thread first uses it.
class ThreadLocalStream {
 public:
  /// The calling thread's stream. It stays open until the thread ends or calls `clear_streams`.
  Stream stream() const;
  operator StreamOrDevice() const { return stream(); }

  /// Whether one is a copy of the other.
  bool operator==(const ThreadLocalStream& other) const { return identity_ == other.identity_; }

  /// No two of a process have the same.
  int index;
  Device device;

 private:
  friend ThreadLocalStream new_thread_local_stream(Device device);
  ThreadLocalStream(int number, Device on) : index(number), device(on) {}

  std::shared_ptr<const void> identity_ = std::make_shared<char>();
};

/// Its device and index, in words.
std::string to_string(const ThreadLocalStream& stream);

/// It makes no stream yet.
ThreadLocalStream new_thread_local_stream(Device device);

/// The same as `new_stream`, since any thread may use any stream.
inline Stream new_thread_unsafe_stream(Device device) { return new_stream(device); }

/// Lets go of this thread's streams: those behind ThreadLocalStreams and, outside a StreamContext,
/// its defaults. Their queued work still runs, and later ops get new streams.
void clear_streams();

}  // namespace mlx_like
