// Evaluation, events and counters.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <chrono>
#include <cmath>

#include "mlx_like/array/eval.h"
#include "mlx_like/array/prompt_eval.h"
#include "mlx_like/runtime/counters.h"
#include "mlx_like/runtime/devices.h"
#include "mlx_like/runtime/event.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {
namespace {

/// A longer timeout would overflow the clock, and is as good as none.
constexpr double kLongestTimeout = 1e9;

void wait_for_event(Event* self, uint64_t value, std::optional<double> timeout) {
  if (timeout && std::isnan(*timeout)) fail("synchronize", "The timeout is NaN.");
  const bool is_reached = without_gil([&] {
    if (timeout && *timeout < kLongestTimeout) {
      return self->synchronize(value, std::chrono::duration<double>(std::max(*timeout, 0.0)));
    }
    self->synchronize(value);
    return true;
  });
  if (!is_reached) {
    fail<TimeoutError>("synchronize", "After ", timeout.value_or(0), " s the event is at ",
                       self->value(), ", short of ", value, ".\n", without_gil(stream_report));
  }
}

void bind_event(nb::module_& m) {
  nb::class_<Event> event(m, "Event",
                          "A value that starts at zero and only rises, to order streams by hand.");
  event.def(nb::init<>())
      .def_prop_ro("value", &Event::value, "The highest value signalled so far.");
  def(event, "wait(self, /, value=1, stream=None)",
      "Holds the work that the stream is given from now on until the value is reached.\n\n"
      "It returns at once, and may come before any signal. A stream that another framework\n"
      "also uses is parked on the GPU, and no kernel can be loaded until the signal.",
      [](Event* self, uint64_t value, StreamOrDevice s) {
        without_gil([&] { self->wait(value, s); });
      });
  def(event, "signal(self, /, value=1, stream: StreamOrDevice = None)",
      "Raises the value once the stream's earlier work is done, or now if no stream is given.",
      [](Event* self, uint64_t value, std::optional<StreamOrDevice> s) {
        s ? without_gil([&] { self->signal(value, *s); }) : self->signal(value);
      });
  def(event, "synchronize(self, /, value=1, timeout=None)",
      "Blocks until the value is reached, or raises TimeoutError after `timeout` seconds.",
      wait_for_event);
  def(event, "is_signaled(self, /, value=1)", "Whether the value has been reached.",
      [](Event* self, uint64_t value) { return self->is_signaled(value); });
}

}  // namespace

void bind_runtime(nb::module_& m) {
  def(m, "eval(*args: object)",
      "Computes the arrays in these lists, tuples and dicts, and waits for them.",
      [](Argument trees) {
        const std::vector<array> arrays = arrays_in(trees.object);
        without_gil([&] { eval(arrays); });
      });
  def(m, "async_eval(*args: object)",
      "Queues the work for the arrays in these lists, tuples and dicts, and returns.\n\n"
      "A failure is raised to whoever reads the array that it spoiled. A stream that is thousands\n"
      "of evaluations behind makes the caller wait for it, unless an event holds that stream.",
      [](Argument trees) {
        const std::vector<array> arrays = arrays_in(trees.object);
        std::optional<ReleasedGil> released;
        const auto release = [&released] {
          if (!released) released.emplace();
        };
        Backlog backlog = queue_work_promptly(arrays, release);
        if (backlog.empty()) return;
        release();
        backlog.wait();
      });
  bind_event(m);

  def(m, "counters() -> dict[str, int]",
      "Running totals of kernels, compilations, plan hits and misses, bytes copied and more.\n\n"
      "Work counts when its stream reaches it.",
      counters);
  def(m, "_libraries() -> dict[str, str]", "Each library's version, or why it cannot be had.",
      &unlocked<libraries>);
  def(m, "_gpu_unavailable_reason()", "Empty if there is a GPU.",
      &unlocked<gpu_unavailable_reason>);
}

}  // namespace mlx_like::python
