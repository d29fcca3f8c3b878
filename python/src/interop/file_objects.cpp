#include "python/src/interop/file_objects.h"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "python/src/binding/gil.h"

namespace mlx_like::python {
namespace {

/// The object gets and gives copies, since it might keep a view of our memory.
constexpr uint64_t kChunkBytes = uint64_t{8} << 20;

template <class... Arguments>
nb::object call(nb::handle file, const char* method, const Arguments&... arguments) {
  return call_python(nb::getattr(file, method), nb::make_tuple(arguments...));
}

uint64_t position_of(nb::handle file) { return nb::cast<uint64_t>(call(file, "tell")); }

bool can_seek(nb::handle file) {
  return nb::hasattr(file, "seekable") && call(file, "seekable").is(nb::handle(Py_True));
}

void check_binary(Argument file, const char* method) {
  if (!nb::hasattr(file.object, method) ||
      nb::isinstance(file.object, nb::module_::import_("io").attr("TextIOBase"))) {
    fail(file.op, "`file` must be a path or a file opened in binary mode, not ",
         type_name_of(file.object), ".");
  }
}

nb::object memory_file() { return nb::module_::import_("io").attr("BytesIO")(); }

class ObjectReader final : public Reader {
 public:
  ObjectReader(std::string name, nb::object file, uint64_t start, uint64_t size)
      : Reader(std::move(name), size), file_(std::move(file)), start_(start) {}

  void read(uint64_t offset, void* to, uint64_t bytes) const override {
    const AcquiredGil gil;
    call(file_.get(), "seek", start_ + offset);
    for (uint64_t done = 0; done < bytes;) {
      const uint64_t wanted = std::min(kChunkBytes, bytes - done);
      const nb::bytes chunk(call(file_.get(), "read", wanted));
      if (chunk.size() == 0 || chunk.size() > wanted) {
        fail<std::runtime_error>("load", "Cannot read '", name(), "': it gave ", chunk.size(),
                                 " bytes when asked for ", wanted, ".");
      }
      std::memcpy(static_cast<char*>(to) + done, chunk.data(), chunk.size());
      done += chunk.size();
    }
  }

  /// Its owner may move it or close it as soon as `load` returns.
  bool is_lasting() const override { return false; }

 private:
  SharedObject file_;
  uint64_t start_;
};

class ObjectWriter final : public Writer {
 public:
  ObjectWriter(const char* op, nb::handle file, uint64_t start)
      : op_(op), file_(file), start_(start) {}

  void write(const void* from, uint64_t bytes) override {
    const AcquiredGil gil;
    for (uint64_t done = 0; done < bytes;) {
      const nb::bytes chunk(static_cast<const char*>(from) + done,
                            std::min(kChunkBytes, bytes - done));
      // An unbuffered file may take only a part, and a plain class may not say.
      const nb::object result = call(file_, "write", chunk);
      const size_t taken = PyLong_Check(result.ptr()) ? nb::cast<size_t>(result) : chunk.size();
      if (taken == 0) fail<std::runtime_error>(op_, "The file takes no more bytes.");
      done += taken;
    }
  }

  void seek(uint64_t offset) override {
    const AcquiredGil gil;
    call(file_, "seek", start_ + offset);
  }

 private:
  const char* op_;
  nb::handle file_;
  uint64_t start_;
};

/// A file that appends ignores where it is, and one that compresses seeks only forwards.
bool can_overwrite(nb::handle file) {
  const nb::module_ io = nb::module_::import_("io");
  if (nb::isinstance(file, io.attr("BytesIO"))) return true;
  const nb::object raw = nb::getattr(file, "raw", file);
  return nb::isinstance(raw, io.attr("FileIO")) && can_seek(file) &&
         nb::str(raw.attr("mode")).c_str()[0] != 'a';
}

}  // namespace

std::shared_ptr<const Reader> reader_of(Argument file) {
  check_binary(file, "read");
  const nb::object label = nb::getattr(file.object, "name", nb::none());
  const std::string name = PyUnicode_Check(label.ptr())
                               ? nb::bytes(owned(PyUnicode_EncodeFSDefault(label.ptr()))).c_str()
                               : concat('<', type_name_of(file.object), '>');
  nb::object source = nb::borrow(file.object);
  if (!can_seek(source)) {
    source = memory_file();
    call(source, "write", call(file.object, "read"));
    call(source, "seek", 0);
  }
  const uint64_t start = position_of(source);
  call(source, "seek", 0, SEEK_END);
  const uint64_t end = std::max(start, position_of(source));
  return std::make_shared<ObjectReader>(name, std::move(source), start, end - start);
}

void write_to(Argument file, bool seeks, const std::function<void(Writer&)>& write) {
  check_binary(file, "write");
  const nb::object target =
      seeks && !can_overwrite(file.object) ? memory_file() : nb::borrow(file.object);
  ObjectWriter writer(file.op, target, seeks ? position_of(target) : 0);
  without_gil([&] { write(writer); });
  if (target.is(file.object)) return;
  const nb::bytes gathered(call(target, "getvalue"));
  ObjectWriter last(file.op, file.object, 0);
  without_gil([&, data = gathered.data(), size = gathered.size()] { last.write(data, size); });
}

}  // namespace mlx_like::python
