#include "python/src/interop/io.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <map>

#include "mlx_like/io/file.h"
#include "mlx_like/io/npy.h"
#include "mlx_like/io/safetensors.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/interop/file_objects.h"
#include "python/src/interop/gguf_metadata.h"

namespace mlx_like::python {
namespace {

/// Each format's name, which is also its extension, and how its files begin.
constexpr std::pair<std::string_view, std::string_view> kFormats[] = {
    {"npy", "\x93NUMPY"}, {"npz", "PK\3\4"}, {"npz", "PK\5\6"}, {"gguf", "GGUF"}};

constexpr std::string_view kChooseFormat = R"(Pass format="npy", "npz", "safetensors" or "gguf".)";

std::string extension_of(const std::string& path) {
  const size_t dot = path.find_last_of("./");
  if (dot == std::string::npos || path[dot] != '.') {
    fail("load", "'", path, "' has no extension. ", kChooseFormat);
  }
  return path.substr(dot + 1);
}

/// A file object need have no name, so its first bytes tell.
std::string format_of(const Reader& file) {
  std::string start(std::min<uint64_t>(file.size(), 8), '\0');
  file.read(0, start.data(), start.size());
  for (const auto& [format, magic] : kFormats) {
    if (start.starts_with(magic)) return std::string(format);
  }
  return "safetensors";
}

/// Old archivers wrote names in other encodings.
nb::object to_text(const std::string& bytes) {
  return owned(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "surrogateescape"));
}

nb::dict to_dict(const auto& arrays) {
  nb::dict named;
  for (const auto& [name, value] : arrays) named[to_text(name)] = wrap(value);
  return named;
}

nb::object to_archive(const NpzContents& contents) {
  if (contents.refused.empty()) return to_dict(contents.arrays);
  const nb::dict reasons;
  for (const auto& [name, reason] : contents.refused) reasons[to_text(name)] = to_text(reason);
  nb::object archive =
      nb::module_::import_("mlx_like._archive").attr("PartialArchive")(to_dict(contents.arrays));
  archive.attr("reasons") = reasons;
  return archive;
}

nb::object load_file(Argument file, const std::optional<std::string>& given, bool return_metadata,
                     StreamOrDevice s) {
  std::shared_ptr<const Reader> reader = is_path(file.object) ? nullptr : reader_of(file);
  const std::string path = reader ? reader->name() : path_from(file);
  const std::string format = given    ? *given
                             : reader ? without_gil([&] { return format_of(*reader); })
                                      : extension_of(path);
  const bool has_metadata = format == "safetensors" || format == "gguf";
  if (format != "npy" && format != "npz" && !has_metadata) {
    fail("load", "Cannot read '", path, "' as \"", format, "\". ", kChooseFormat);
  }
  if (return_metadata && !has_metadata) {
    fail("load", "'", path, "' has no metadata, since it is an ", format, " file.");
  }
  if (!reader) reader = without_gil([&] { return open_file(path); });

  if (format == "npy") return wrap(without_gil([&] { return load(reader, s); }));
  if (format == "npz") return to_archive(without_gil([&] { return read_npz(reader, s); }));
  if (format == "gguf") {
    const auto [arrays, metadata] = without_gil([&] { return load_gguf(reader, s); });
    nb::dict named = to_dict(std::map(arrays.begin(), arrays.end()));
    if (!return_metadata) return named;
    return nb::make_tuple(named, gguf_metadata_to_python(metadata));
  }
  const auto [arrays, metadata] = without_gil([&] { return read_safetensors(reader, s); });
  nb::dict named = to_dict(std::map(arrays.begin(), arrays.end()));
  if (!return_metadata) return named;
  return nb::make_tuple(named, std::map(metadata.begin(), metadata.end()));
}

/// `save` takes a path or a Writer.
void save_to(Argument file, bool seeks, const auto& save) {
  if (!is_path(file.object)) return write_to(file, seeks, save);
  const std::string path = path_from(file);
  without_gil([&] { save(path); });
}

NamedArrays named_arrays(Argument arrays) {
  if (!PyDict_Check(arrays.object)) arrays.reject("a dict of arrays");
  NamedArrays named;
  for (const auto& [name, value] : nb::borrow<nb::dict>(owned(PyDict_Copy(arrays.object)))) {
    if (!PyUnicode_Check(name.ptr())) arrays.part(name).reject("keyed by str");
    const auto key = arrays.part(name).as<std::string>();
    named.emplace_back(key, Argument{value.ptr(), arrays.op, key.c_str()}.as<array>());
  }
  return named;
}

SafetensorsMetadata metadata_from(Argument given) {
  SafetensorsMetadata metadata;
  if (given.is_none()) return metadata;
  const auto check = [&](bool is_right, nb::handle object) {
    if (is_right) return;
    fail(given.op, "`metadata` must be a dict of str to str, but has a ", type_name_of(object),
         ".");
  };
  check(PyDict_Check(given.object), given.object);
  for (const auto& [key, value] : nb::borrow<nb::dict>(given.object)) {
    for (const nb::handle text : {key, value}) check(PyUnicode_Check(text.ptr()), text);
    metadata[given.part(key).as<std::string>()] = given.part(value).as<std::string>();
  }
  return metadata;
}

void save_tensors(Argument file, Argument arrays, Argument given_metadata) {
  const NamedArrays named = named_arrays(arrays);
  const std::unordered_map<std::string, array> by_name(named.begin(), named.end());
  const SafetensorsMetadata metadata = metadata_from(given_metadata);
  save_to(file, /*seeks=*/false, [&](auto& to) { save_safetensors(to, by_name, metadata); });
}

void save_as_gguf(Argument file, Argument arrays, Argument given_metadata) {
  const NamedArrays named = named_arrays(arrays);
  const std::unordered_map<std::string, array> by_name(named.begin(), named.end());
  const auto metadata = gguf_metadata_from(given_metadata);
  save_to(file, /*seeks=*/false, [&](auto& to) { save_gguf(to, by_name, metadata); });
}

template <bool kCompressed>
PyObject* save_archive(PyObject* /*module*/, PyObject* positional, PyObject* keywords) {
  return guarded([&] {
    const char* op = kCompressed ? "savez_compressed" : "savez";
    const auto args = nb::borrow<nb::tuple>(positional);
    const nb::object named = keywords != nullptr ? owned(PyDict_Copy(keywords)) : nb::dict();
    const nb::object file =
        !args.empty() ? nb::borrow(args[0]) : named.attr("pop")("file", nb::none());
    NamedArrays arrays = named_arrays({named.ptr(), op, "kwargs"});
    for (size_t i = 1; i < args.size(); ++i) {
      arrays.emplace_back(concat("arr_", i - 1), Argument{args[i].ptr(), op, "args"}.as<array>());
    }
    save_to({file.ptr(), op, "file"}, /*seeks=*/true,
            [&](auto& to) { savez(to, arrays, kCompressed); });
    return Py_NewRef(Py_None);
  });
}

/// These bypass nanobind, whose functions take at most 1,024 keywords: too few for a model.
void def_archive_savers(nb::module_& m) {
  const auto erased = [](PyCFunctionWithKeywords function) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
  };
  static PyMethodDef functions[] = {
      {"savez", erased(save_archive<false>), METH_VARARGS | METH_KEYWORDS,
       "savez(file: File, *args: Operand, **kwargs: Operand) -> None\n\n"
       "Writes an npz file, in which arrays without a keyword are arr_0, arr_1 and so on.\n\n"
       "A path gains '.npz' if it lacks it, and is replaced atomically."},
      {"savez_compressed", erased(save_archive<true>), METH_VARARGS | METH_KEYWORDS,
       "savez_compressed(file: File, *args: Operand, **kwargs: Operand) -> None\n\n"
       "The same as `savez`, but deflated."},
      {}};
  if (PyModule_AddFunctions(m.ptr(), functions) != 0) throw nb::python_error();
}

}  // namespace

bool is_path(nb::handle object) {
  return PyUnicode_Check(object.ptr()) || nb::hasattr(object.type(), "__fspath__");
}

std::string path_from(Argument file) {
  if (!is_path(file.object)) file.reject("a str or a path");
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(file.object, static_cast<void*>(&encoded)) == 0)
    throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

void bind_io(nb::module_& m) {
  def(m, "load(file: File, /, format=None, return_metadata=False, *, stream=None)",
      "The array of an npy file, or the dict of arrays of an npz, safetensors or GGUF file.\n\n"
      "The headers are checked at once. From a path, each array is read when it is needed, and\n"
      "then lies on the device of `stream`. `return_metadata` gives (dict, metadata).",
      load_file);
  def(m, "save(file: File, arr)",
      "Writes an npy file. A path gains '.npy' if it lacks it, and is replaced atomically.",
      [](Argument file, const array& a) {
        save_to(file, /*seeks=*/false, [&](auto& to) { save(to, a); });
      });
  def_archive_savers(m);
  def(m,
      "save_safetensors(file: File, arrays: dict[str, array], "
      "metadata: dict[str, str] | None = None)",
      "Writes a safetensors file.\n\n"
      "A path gains '.safetensors' if it lacks it, and is replaced atomically.",
      save_tensors);
  def(m,
      "save_gguf(file: File, arrays: dict[str, array], "
      "metadata: dict[str, array | str | list[str]] | None = None)",
      "Writes a GGUF file. An array in the metadata is a scalar or a vector.\n\n"
      "A path gains '.gguf' if it lacks it, and is replaced atomically.",
      save_as_gguf);
}

}  // namespace mlx_like::python
