#include <minizip/unzip.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <exception>

#include "mlx_like/base/error.h"
#include "mlx_like/io/zip.h"

namespace mlx_like::zip {
namespace {

constexpr uint64_t kChunkBytes = 256 << 10;
constexpr uint64_t kWindowBytes = 4 << 10;
/// No deflated byte stands for more.
constexpr uint64_t kMaxInflation = 1032;
constexpr uint32_t kInZip64Field = 0xFFFFFFFF;
constexpr uint16_t kZip64Tag = 1;
constexpr uint16_t kUnknownCount = 0xFFFF;

template <class... Parts>
[[noreturn]] void refuse(const Reader& file, const Parts&... cause) {
  fail("load", "'", file.name(), "' is not a valid npz file: ", cause..., ".");
}

/// Where a member's bytes are, and what they stand for.
struct Placement {
  uint64_t start = 0;
  uint64_t packed_size = 0;
  uint64_t size = 0;
  bool is_deflated = false;
  uLong checksum = 0;
};

/// A member's bytes, in order.
class Unpacker {
 public:
  Unpacker(const Reader& file, const Placement& placement) : file_(file), rest_(placement) {
    if (rest_.is_deflated && inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Unpacker() { inflateEnd(&stream_); }
  Unpacker(const Unpacker&) = delete;
  Unpacker& operator=(const Unpacker&) = delete;

  /// False if the data is damaged.
  bool next(Bytef* to, uint64_t bytes) {
    for (uint64_t done = 0; done < bytes; done += kChunkBytes) {
      const auto count = static_cast<uInt>(std::min(kChunkBytes, bytes - done));
      if (!rest_.is_deflated) {
        take_packed(to + done, count);
      } else if (!inflate_to(to + done, count)) {
        return false;
      }
      checksum_ = crc32(checksum_, to + done, count);
    }
    return true;
  }

  uLong checksum() const { return checksum_; }

 private:
  void take_packed(Bytef* to, uint64_t bytes) {
    file_.read(rest_.start, to, bytes);
    rest_.start += bytes;
    rest_.packed_size -= bytes;
  }

  bool inflate_to(Bytef* to, uInt bytes) {
    stream_.next_out = to;
    stream_.avail_out = bytes;
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        input_.resize(std::min(rest_.packed_size, std::max<uint64_t>(bytes, kWindowBytes)));
        take_packed(input_.data(), input_.size());
        stream_.next_in = input_.data();
        stream_.avail_in = static_cast<uInt>(input_.size());
      }
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK) return status == Z_STREAM_END && stream_.avail_out == 0;
    }
    return true;
  }

  const Reader& file_;
  Placement rest_;
  z_stream stream_{};
  std::vector<Bytef> input_;
  uLong checksum_ = 0;
};

class MemberReader final : public Reader {
 public:
  MemberReader(std::shared_ptr<const Reader> file, const std::string& name,
               const Placement& placement)
      : Reader(concat(file->name(), ':', name), placement.size),
        file_(std::move(file)),
        placement_(placement) {}

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    Unpacker unpacker(*file_, placement_);
    std::vector<Bytef> skipped(offset);
    if (!unpacker.next(skipped.data(), offset) || !unpacker.next(static_cast<Bytef*>(to), bytes)) {
      fail("load", "'", name(), "' is damaged: it cannot be decompressed.");
    }
    if (offset + bytes == size() && unpacker.checksum() != placement_.checksum) {
      fail("load", "'", name(), "' is damaged: its checksum is wrong.");
    }
  }

  bool is_lasting() const override { return file_->is_lasting(); }

 private:
  std::shared_ptr<const Reader> file_;
  Placement placement_;
};

/// A Reader as minizip's file. It reads a byte at a time, so a window is kept.
struct Cursor {
  static Cursor& of(void* opaque) { return *static_cast<Cursor*>(opaque); }

  uLong read(char* to, uLong bytes) noexcept {
    try {
      uLong done = 0;
      while (done < bytes && position < file.size()) {
        if (position - window_start >= window.size()) {
          window_start = position;
          window.resize(std::min(kWindowBytes, file.size() - position));
          file.read(position, window.data(), window.size());
        }
        const size_t count = window.copy(to + done, bytes - done, position - window_start);
        done += count;
        position += count;
      }
      return done;
    } catch (...) {
      failure = std::current_exception();
      return 0;
    }
  }

  zlib_filefunc64_def functions() {
    return {[](void* self, const void*, int) { return self; },
            [](void* self, void*, void* to, uLong bytes) {
              return of(self).read(static_cast<char*>(to), bytes);
            },
            nullptr,
            [](void* self, void*) -> ZPOS64_T { return of(self).position; },
            [](void* self, void*, ZPOS64_T offset, int origin) -> long {
              Cursor& cursor = of(self);
              if (origin == ZLIB_FILEFUNC_SEEK_SET) cursor.position = 0;
              if (origin == ZLIB_FILEFUNC_SEEK_END) cursor.position = cursor.file.size();
              cursor.position += offset;
              return 0;
            },
            [](void*, void*) { return 0; },
            [](void* self, void*) { return of(self).failure ? 1 : 0; },
            this};
  }

  void check(bool is_sound) const {
    if (failure) std::rethrow_exception(failure);
    if (!is_sound) refuse(file, "its zip directory is missing or damaged. It may be cut short");
  }

  template <class T>
  T number_at(uint64_t offset) {
    T number = 0;
    position = offset;
    check(read(reinterpret_cast<char*>(&number), sizeof number) == sizeof number);
    return number;
  }

  const Reader& file;
  uint64_t position = 0;
  uint64_t window_start = 0;
  std::string window = {};
  std::exception_ptr failure = nullptr;
};

/// minizip 1.1, which Debian has, ignores the ZIP64 field on 64-bit machines. So the sizes and the
/// position are read here, from the member's record in the directory.
Placement placement_of(Cursor& cursor, uint64_t record, const unz_file_info64& info) {
  constexpr uint64_t kRecordBytes = 46;
  constexpr uint64_t kLocalHeaderBytes = 30;
  constexpr uint32_t kRecordSignature = 0x02014B50;
  constexpr uint32_t kLocalSignature = 0x04034B50;
  cursor.check(cursor.number_at<uint32_t>(record) == kRecordSignature);

  uint64_t field = record + kRecordBytes + info.size_filename;
  const uint64_t end = field + info.size_file_extra;
  while (field < end && cursor.number_at<uint16_t>(field) != kZip64Tag) {
    field += 4 + cursor.number_at<uint16_t>(field + 2);
  }
  field += 4;
  const auto widened = [&](uint64_t offset) -> uint64_t {
    const auto narrow = cursor.number_at<uint32_t>(record + offset);
    if (narrow != kInZip64Field || field + 8 > end) return narrow;
    return cursor.number_at<uint64_t>(std::exchange(field, field + 8));
  };
  const uint64_t size = widened(24);
  const uint64_t packed_size = widened(20);
  const uint64_t local = widened(42);

  cursor.check(cursor.number_at<uint32_t>(local) == kLocalSignature);
  const uint64_t start = local + kLocalHeaderBytes + cursor.number_at<uint16_t>(local + 26) +
                         cursor.number_at<uint16_t>(local + 28);
  return {start, packed_size, size, info.compression_method == Z_DEFLATED, info.crc};
}

void check_member(const Reader& file, const std::string& name, const unz_file_info64& info,
                  const Placement& placement) {
  if ((info.flag & 1) != 0) refuse(file, "'", name, "' is encrypted");
  if (info.compression_method != 0 && !placement.is_deflated) {
    refuse(file, "'", name, "' has compression method ", info.compression_method,
           ", and is neither stored nor deflated");
  }
  if (placement.start > file.size() || placement.packed_size > file.size() - placement.start) {
    refuse(file, "'", name, "' claims ", placement.packed_size, " bytes at ", placement.start,
           ", but the file has ", file.size());
  }
  if (placement.is_deflated ? placement.size / kMaxInflation > placement.packed_size
                            : placement.size != placement.packed_size) {
    refuse(file, "'", name, "' claims to hold ", placement.size, " bytes in ",
           placement.packed_size);
  }
}

}  // namespace

std::vector<Member> members_of(const std::shared_ptr<const Reader>& file) {
  constexpr uint64_t kEmptyArchiveBytes = 22;
  constexpr uint32_t kEndSignature = 0x06054B50;
  Cursor cursor{*file};
  // minizip takes an end record at position 0 for none.
  if (file->size() == kEmptyArchiveBytes && cursor.number_at<uint32_t>(0) == kEndSignature)
    return {};

  zlib_filefunc64_def functions = cursor.functions();
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen2_64("", &functions), unzClose);
  unz_global_info64 totals{};
  cursor.check(archive && unzGetGlobalInfo64(archive.get(), &totals) == UNZ_OK);

  std::vector<Member> members;
  std::string text(kMaxNameBytes + 1, '\0');
  int status = unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get())) {
    unz_file_info64 info{};
    cursor.check(unzGetCurrentFileInfo64(archive.get(), &info, text.data(), text.size(), nullptr, 0,
                                         nullptr, 0) == UNZ_OK);
    const std::string name = text.substr(0, info.size_filename);
    const Placement placement = placement_of(cursor, unzGetOffset64(archive.get()), info);
    check_member(*file, name, info, placement);
    members.push_back({name, std::make_shared<MemberReader>(file, name, placement)});
  }
  // With a count that has overflowed, minizip goes on until it finds no more records.
  cursor.check(status == UNZ_END_OF_LIST_OF_FILE ||
               (totals.number_entry == kUnknownCount && members.size() >= kUnknownCount));
  return members;
}

}  // namespace mlx_like::zip
