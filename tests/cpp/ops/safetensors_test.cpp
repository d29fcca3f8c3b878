#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;
using namespace std::string_literals;
using Catch::Contains;
using Catch::StartsWith;

namespace {

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& bytes) {
    std::ofstream(path, std::ios::binary) << bytes;
  }
  ~TemporaryFile() { ::unlink(path.c_str()); }

  const std::string path =
      std::filesystem::temp_directory_path() / concat("mlx_like_test_", ::getpid(), ".safetensors");
};

std::string length_field(uint64_t length) {
  return {reinterpret_cast<const char*>(&length), sizeof length};
}

std::string file_of(const std::string& header, const std::string& data = "") {
  return length_field(header.size()) + header + data;
}

std::string tensor(const std::string& name, const std::string& dtype, const std::string& shape,
                   const std::string& offsets) {
  return concat('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)", shape,
                R"(],"data_offsets":[)", offsets, "]}");
}

void check_refused(const std::string& bytes, const std::string& cause) {
  const TemporaryFile file(bytes);
  CHECK_THROWS_AS(load_safetensors(file.path), std::invalid_argument);
  CHECK_THROWS_WITH(load_safetensors(file.path),
                    StartsWith("[load]") && Contains(file.path) && Contains(cause));
}

}  // namespace

TEST_CASE("scalars, empty tensors, unaligned data and non-ASCII names load") {
  const std::string header =
      concat('{', tensor("größe", "I16", "2,1", "3,7"), ',', tensor("flags", "BOOL", "3", "0,3"),
             ',', tensor("empty", "F64", "0,5", "3,3"), ',', tensor("scalar", "F32", "", "7,11"),
             R"(,"__metadata__":{"format":"pt"}}  )");
  // The file is gone before any array is read.
  const auto [arrays, metadata] = load_safetensors(
      TemporaryFile(file_of(header, "\x00\x01\x02\x05\x00\xFF\xFF\x00\x00\xC0\x3F"s)).path);
  CHECK(arrays.size() == 4);
  CHECK(type(arrays.at("größe")) == "int16(2, 1)");
  CHECK(values(arrays.at("größe")) == Values{5, -1});
  CHECK(static_cast<const uint8_t*>(arrays.at("flags").bytes())[2] == 1);
  CHECK(type(arrays.at("empty")) == "float64(0, 5)");
  CHECK(arrays.at("scalar").item<float>() == 1.5f);
  CHECK(metadata.at("format") == "pt");
}

TEST_CASE("a file may have no tensors, and null for its metadata") {
  CHECK(load_safetensors(TemporaryFile(file_of(R"({"__metadata__":null})")).path).first.empty());
}

TEST_CASE("a path that cannot be read is a runtime error") {
  const std::string folder = std::filesystem::temp_directory_path();
  const std::string missing = folder + "/mlx_like_missing.safetensors";
  CHECK_THROWS_AS(load_safetensors(missing), std::runtime_error);
  CHECK_THROWS_WITH(load_safetensors(missing), Contains(missing));
  CHECK_THROWS_WITH(load_safetensors(folder), Contains("not a regular file"));
}

TEST_CASE("a malformed header is refused with its cause") {
  check_refused("abc", "only 3 bytes");
  check_refused(length_field(UINT64_MAX) + "{}", "the limit is 100000000");
  check_refused(length_field(100) + "{}", "claims 100 bytes, but the file has 10");
  check_refused(file_of(""), "does not start with '{'");
  check_refused(file_of("[]"), "does not start with '{'");
  check_refused(file_of("{\"a\":"), "not valid UTF-8 JSON");
  check_refused(file_of("{\"\xFF\":1}"), "not valid UTF-8 JSON");
  check_refused(file_of("{}\0x"s), "null byte");
  check_refused(file_of("{\"a\":" + std::string(100'000, '[')), "nests more than 3 deep");
  check_refused(file_of(R"({"a":1})"), "not described by an object");
  check_refused(file_of(R"({"a":{}})"), "has no dtype");
  check_refused(file_of(R"({"__metadata__":{"a":1}})"), "strings to strings");
}

TEST_CASE("tensors that disagree with the data are refused with the cause") {
  const auto refused = [](const std::string& tensors, size_t bytes, const std::string& cause) {
    check_refused(file_of('{' + tensors + '}', std::string(bytes, 'x')), cause);
  };
  const std::string a = tensor("a", "U8", "2", "0,2");
  std::string many_axes = "1";
  for (int axis = 0; axis < kMaxRank; ++axis) many_axes += ",1";

  refused(a + ',' + a, 2, "'a' appears twice");
  refused(a + ',' + tensor("b", "U8", "2", "1,3"), 3, "overlaps");
  refused(a + ',' + tensor("b", "U8", "2", "3,5"), 5, "leaves a gap");
  refused(a, 3, "take 2 bytes, but 3 follow");
  refused(tensor("a", "U8", "1000000000000", "0,1000000000000"), 1, "but 1 follow");
  refused(tensor("a", "F5", "2", "0,1"), 1, "unsupported dtype 'F5'");
  refused(tensor("a", "F4", "3", "0,2"), 2, "do not fill whole bytes");
  refused(tensor("a", "F32", "2", "0,4"), 4, "needs 8 bytes but is given 4");
  refused(tensor("a", "U8", "-1", "0,1"), 1, "non-negative integers");
  refused(tensor("a", "U8", "1.5", "0,1"), 1, "non-negative integers");
  refused(tensor("a", "U8", "4294967296,4294967296", "0,0"), 0, "more than 2^56 elements");
  refused(tensor("a", "U8", many_axes, "0,1"), 1, "more than 32 items");
  refused(tensor("a", "U8", "1", "1,0"), 1, "a beginning and an end");
}
