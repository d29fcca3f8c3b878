#include "mlx_like/interop/dlpack.h"

#include <cstddef>

#include "mlx_like/interop/dlpack_abi.h"
#include "tests/cpp/ops/checks.h"

using namespace mlx_like;
using namespace mlx_like::testing;

// The layout that DLPack's own header gives.
static_assert(sizeof(dlpack::Description) == 48 && offsetof(dlpack::Description, shape) == 24);
static_assert(sizeof(DLManagedTensor) == 64 && offsetof(DLManagedTensor, deleter) == 56);
static_assert(sizeof(DLManagedTensorVersioned) == 80 &&
              offsetof(DLManagedTensorVersioned, description) == 32);

namespace {

/// Another framework's tensor of shape (2, 2), at an offset in its memory. It deletes itself.
struct Producer {
  explicit Producer(const Event& event) : released(event) {
    tensor.version = {1, 3};
    tensor.context = this;
    tensor.deleter = [](DLManagedTensorVersioned* self) {
      const std::unique_ptr<Producer> producer(static_cast<Producer*>(self->context));
      producer->released.signal();
    };
    tensor.description = {
        elements, {dlpack::Location::Kind::cpu, 0}, 2, {2, 32, 1}, shape, nullptr, sizeof(float)};
  }

  float elements[5] = {9, 0, 1, 2, 3};
  int64_t shape[2] = {2, 2};
  DLManagedTensorVersioned tensor{};
  Event released;
};

constexpr std::chrono::seconds kPatience{30};

}  // namespace

TEST_CASE("an imported tensor is shared until its last array is gone") {
  const Event released;
  {
    auto* producer = new Producer(released);
    const array x = from_dlpack(&producer->tensor);
    CHECK(type(x) == "float32(2, 2)");
    CHECK(values(x) == Values{0, 1, 2, 3});
    producer->elements[1] = 7;
    CHECK(values(x) == Values{7, 1, 2, 3});
    CHECK_FALSE(released.is_signaled());
  }
  CHECK(released.synchronize(1, kPatience));
}

TEST_CASE("a tensor that is refused is still given back") {
  using Spoil = void (*)(DLManagedTensorVersioned&);
  const Spoil spoil = GENERATE(
      as<Spoil>{}, [](auto& t) { t.version.major = 2; },
      [](auto& t) { t.description.type.lanes = 4; }, [](auto& t) { t.description.ndim = -1; },
      [](auto& t) { t.description.data = nullptr; },
      [](auto& t) { t.description.location.kind = static_cast<dlpack::Location::Kind>(8); });
  const Event released;
  auto* producer = new Producer(released);
  spoil(producer->tensor);
  CHECK_THROWS_AS(from_dlpack(&producer->tensor), ExchangeError);
  CHECK(released.is_signaled());
}

TEST_CASE("a tensor needs no deleter") {
  static int64_t element = 5;
  static DLManagedTensor tensor{
      {&element, {dlpack::Location::Kind::pinned, 0}, 0, {0, 64, 1}, nullptr, nullptr, 0}, {}, {}};
  CHECK(from_dlpack(&tensor).item<int64_t>() == 5);
}

TEST_CASE("an export describes the array's own memory, and says when it is a copy") {
  const array x = transpose(counting({2, 3}, bfloat16) + counting({2, 3}, bfloat16));
  DLManagedTensorVersioned* shared = to_dlpack(x);
  DLManagedTensor* legacy = to_legacy_dlpack(x);
  DLManagedTensorVersioned* copied = to_dlpack(x, {.copy = true});
  CHECK(shared->version.major == 1);
  CHECK(shared->description.type == dlpack::ElementType{4, 16, 1});
  CHECK(shared->flags == 0);
  CHECK(copied->flags == dlpack::kCopiedFlag);
  CHECK(shared->description.data == legacy->description.data);
  CHECK(shared->description.data != copied->description.data);

  const Values expected{0, 6, 2, 8, 4, 10};
  const ImportOptions after_the_export{.stream = kLegacyStream};
  CHECK(values(from_dlpack(shared, after_the_export)) == expected);
  CHECK(values(from_dlpack(legacy, after_the_export)) == expected);
  CHECK(values(from_dlpack(copied, after_the_export)) == expected);
}

TEST_CASE("the read-only flag is passed on") {
  auto* producer = new Producer(Event());
  producer->tensor.flags = dlpack::kReadOnlyFlag;
  const array x = from_dlpack(&producer->tensor);
  DLManagedTensorVersioned* exported = to_dlpack(x);
  CHECK(exported->flags == dlpack::kReadOnlyFlag);
  CHECK(exported->description.data == &producer->elements[1]);
  dlpack::release(exported);
  CHECK_THROWS_AS(to_legacy_dlpack(x, {.copy = false}), ExchangeError);
}
