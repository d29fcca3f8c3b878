#include <minizip/zip.h>

#include <algorithm>
#include <exception>

#include "mlx_like/base/error.h"
#include "mlx_like/io/zip.h"
#include "mlx_like/runtime/host/wait.h"

namespace mlx_like::zip {
namespace {

/// Deflating so much takes a fraction of a second, after which Ctrl-C is answered.
constexpr uint64_t kMaxWriteBytes = uint64_t{4} << 20;
constexpr uLong kUtf8Names = 1 << 11;
constexpr int kMemoryLevel = 8;

}  // namespace

/// As a Writer, it is the member that is being added.
struct Builder::State final : Writer {
  State(std::string_view name, Writer& target, bool deflates)
      : op(name), file(target), compressed(deflates) {}

  static State& of(void* opaque) { return *static_cast<State*>(opaque); }

  /// An exception cannot pass through minizip, so it waits for `check`.
  bool attempt(const std::function<void()>& step) noexcept {
    try {
      if (!failure && !is_abandoned) step();
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }

  void check(int status) const {
    if (failure) std::rethrow_exception(failure);
    if (status != ZIP_OK) fail<std::runtime_error>(op, "minizip failed with status ", status, ".");
  }

  zlib_filefunc64_def functions() {
    return {[](void* self, const void*, int) { return self; }, nullptr,
            [](void* self, void*, const void* from, uLong bytes) -> uLong {
              of(self).position += bytes;
              return of(self).attempt([&] { of(self).file.write(from, bytes); }) ? bytes : 0;
            },
            [](void* self, void*) -> ZPOS64_T { return of(self).position; },
            // A new archive seeks only from its start.
            [](void* self, void*, ZPOS64_T offset, int) -> long {
              of(self).position = offset;
              return of(self).attempt([&] { of(self).file.seek(offset); }) ? 0 : -1;
            },
            [](void*, void*) { return 0; },
            [](void* self, void*) { return of(self).failure ? 1 : 0; }, this};
  }

  void write(const void* from, uint64_t bytes) override {
    for (uint64_t done = 0; done < bytes; done += kMaxWriteBytes) {
      check(zipWriteInFileInZip(archive, static_cast<const char*>(from) + done,
                                static_cast<unsigned>(std::min(kMaxWriteBytes, bytes - done))));
      check_for_interrupt();
    }
  }

  void seek(uint64_t /*offset*/) override {
    fail<std::logic_error>(op, "A member of an archive is written in order.");
  }

  std::string_view op;
  Writer& file;
  bool compressed;
  zipFile archive = nullptr;
  uint64_t position = 0;
  std::exception_ptr failure;
  /// An unfinished archive gets no directory, so that it cannot pass for a whole one.
  bool is_abandoned = false;
};

Builder::Builder(std::string_view op, Writer& file, bool compressed)
    : state_(std::make_unique<State>(op, file, compressed)) {
  zlib_filefunc64_def functions = state_->functions();
  state_->archive = zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions);
  if (state_->archive == nullptr) throw std::bad_alloc();
}

Builder::~Builder() {
  state_->is_abandoned = true;
  if (state_->archive != nullptr) zipClose(state_->archive, nullptr);
}

void Builder::add(const std::string& name, const std::function<void(Writer&)>& write) {
  zip_fileinfo info{};
  info.tmz_date.tm_year = 1980;
  info.tmz_date.tm_mday = 1;
  const bool compressed = state_->compressed;
  state_->check(zipOpenNewFileInZip4_64(
      state_->archive, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
      compressed ? Z_DEFLATED : 0, compressed ? Z_DEFAULT_COMPRESSION : 0, /*raw=*/0, -MAX_WBITS,
      kMemoryLevel, Z_DEFAULT_STRATEGY, nullptr, 0, 0, kUtf8Names, /*zip64=*/1));
  write(*state_);
  state_->check(zipCloseFileInZip(state_->archive));
}

void Builder::finish() {
  state_->check(zipClose(std::exchange(state_->archive, nullptr), nullptr));
}

}  // namespace mlx_like::zip
