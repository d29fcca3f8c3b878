// Waiting for arrays in an asyncio loop.
#include "mlx_like/array/eval.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/support.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {
namespace {

nb::object exception_object(const std::exception_ptr& failure) {
  if (!failure) return nb::none();
  guarded([&]() -> int { std::rethrow_exception(failure); });
  return nb::borrow(nb::python_error().value());
}

void announce_when_ready(const std::vector<array>& arrays, nb::object callback) {
  const auto announce = [callback =
                             SharedObject(std::move(callback))](const std::exception_ptr& failure) {
    // The runtime has one thread for all callbacks, which must not queue for the GIL.
    defer_to_python([callback, failure] {
      call_python(callback.get(), nb::make_tuple(exception_object(failure)));
    });
  };
  Backlog backlog = queue_work(arrays);
  // The loop must not wait for a crowded stream, and a task that awaits is throttled anyway.
  backlog.waive_back_pressure();
  if (!backlog.empty()) without_gil([&] { backlog.wait(); });
  when_ready(arrays, announce);
}

nb::object ready(Argument trees) {
  const nb::object start =
      nb::cpp_function([arrays = arrays_in(trees.object)](nb::object callback) {
        if (guarded([&] { return announce_when_ready(arrays, std::move(callback)), 0; }) != 0) {
          throw nb::python_error();
        }
      });
  return call_support("ready", nb::make_tuple(start));
}

}  // namespace

void bind_ready(nb::module_& m) {
  def(m, "ready(*args: object) -> Coroutine[Any, Any, None]",
      "`eval` for asyncio: awaiting it computes the arrays, while the loop goes on.\n\n"
      "It raises the first failure. If it is cancelled, the work goes on.",
      ready);
}

}  // namespace mlx_like::python
