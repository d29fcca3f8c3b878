#include "backend/cpu/mpi/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include "mlx_like/base/error.h"
#include "mlx_like/runtime/communicator.h"

namespace mlx_like::mpi {
namespace {

constexpr const char* kSetting = "MLX_LIKE_MPI_LIBRARY";
/// The longest text that any implementation returns.
constexpr size_t kMaxText = 8192;

/// Those that may be Open MPI's launcher: the parent of this process, and each mpirun on the path.
std::vector<std::string> launchers() {
  std::vector<std::string> programs{concat("/proc/", getppid(), "/exe")};
  const char* path = std::getenv("PATH");
  std::istringstream folders(path == nullptr ? "" : path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with('/')) programs.push_back(folder + "/mpirun");
  }
  return programs;
}

std::vector<std::string> candidates() {
  if (const char* path = std::getenv(kSetting)) return {path};
  std::vector<std::string> files{"libmpi.so.40"};
  if (const char* prefix = std::getenv("OPAL_PREFIX")) {
    files.push_back(concat(prefix, "/lib/libmpi.so.40"));
  }
  for (const std::string& launcher : launchers()) {
    std::error_code missing;
    const std::filesystem::path program = std::filesystem::canonical(launcher, missing);
    if (!missing) files.push_back(program.parent_path().parent_path() / "lib/libmpi.so.40");
  }
  // The others are opened only to be named.
  files.insert(files.end(), {"libmpi.so", "libmpi.so.12", "libmpich.so.12"});
  return files;
}

void check_is_open_mpi(void* handle, const std::string& file) {
  std::string text(kMaxText, '\0');
  int length = 0;
  using GetVersion = int(char*, int*);
  if (auto* get = reinterpret_cast<GetVersion*>(dlsym(handle, "MPI_Get_library_version"))) {
    get(text.data(), &length);
  }
  if (text.starts_with("Open MPI")) return;
  text.resize(text.find_first_of(std::string_view("\n\0", 2)));
  fail<std::runtime_error>("mpi", file, " is ", text.empty() ? "no MPI library" : text,
                           ", but only Open MPI is supported. ", kSetting,
                           " can name its libmpi.so.40.");
}

void open_file() {
  std::string problem;
  for (const std::string& file : candidates()) {
    if (void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL)) {
      check_is_open_mpi(handle, file);
      // Its plugins look for its symbols in the global scope.
      dlopen(file.c_str(), RTLD_NOW | RTLD_GLOBAL);
      return;
    }
    if (problem.empty()) problem = dlerror();
  }
  fail<std::runtime_error>("mpi", "Open MPI was not found (", problem, "). Install it, or set ",
                           kSetting, " to its path.");
}

/// A program that links MPI has its own copies of the handles' objects, so the search is global.
template <class Pointer>
void find(const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(RTLD_DEFAULT, name));
  if (pointer == nullptr) fail<std::runtime_error>("mpi", "Open MPI lacks ", name, ". Update it.");
}

Library open_library() {
  open_file();
  Library api;
#define MLX_LIKE_FIND(name, ...) find("MPI_" #name, api.name);
  MLX_LIKE_MPI_FUNCTIONS(MLX_LIKE_FIND)
#undef MLX_LIKE_FIND
  find("ompi_mpi_comm_world", api.world);
  find("ompi_mpi_errors_return", api.errors_return);
  for (int i = 0; i < 4; ++i) find(concat("ompi_mpi_uint", 8 << i, "_t").c_str(), api.words[i]);
  return api;
}

}  // namespace

Datatype Library::word_of(size_t bytes) const { return words[std::countr_zero(bytes)]; }

const Library& library() {
  static const Library api = open_library();
  return api;
}

void check(int code, std::string_view op) {
  if (code == 0) return;
  char text[kMaxText] = {};
  int length = 0;
  library().Error_string(code, text, &length);
  fail<std::runtime_error>(op, "MPI failed with ", text,
                           ". Do the members agree on the op, the shape and the dtype?");
}

}  // namespace mlx_like::mpi

void mlx_like::check_mpi() { mpi::library(); }
