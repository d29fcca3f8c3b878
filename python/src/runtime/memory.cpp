// Memory: its figures, its limits, and spilling.
#include "mlx_like/runtime/memory.h"

#include "mlx_like/array/eval.h"
#include "mlx_like/interop/placement.h"
#include "python/src/binding/function.h"
#include "python/src/binding/gil.h"
#include "python/src/binding/trees.h"

namespace mlx_like::python {

void bind_memory(nb::module_& m) {
  def(m, "get_active_memory()", "Bytes of the default device that arrays and queued work use.",
      &unlocked<get_active_memory>);
  def(m, "get_peak_memory()", "The most bytes that were active since `reset_peak_memory`.",
      &unlocked<get_peak_memory>);
  def(m, "reset_peak_memory()", "Sets the peak to 0, until the next allocation.",
      &unlocked<reset_peak_memory>);
  def(m, "get_cache_memory()", "Bytes of the default device that `clear_cache` would free.",
      &unlocked<get_cache_memory>);
  def(m, "clear_cache()", "Returns the memory that the pools keep to the system.",
      &unlocked<clear_cache>);
  def(m, "get_array_buffer_size(*args: object)",
      "Bytes of the buffers of the evaluated arrays in these lists, tuples and dicts.\n\n"
      "Each buffer counts once, and a view counts as all that it keeps alive.",
      [](Argument trees) { return get_array_buffer_size(arrays_in(trees.object)); });
  def(m, "get_memory_limit()", "What `set_memory_limit` last set, or the device's whole memory.",
      &unlocked<get_memory_limit>);
  def(m, "set_memory_limit(limit)",
      "Limits the active bytes of the default device, and returns the earlier limit.\n\n"
      "A GPU spills arrays to the host to stay within it. An array that cannot be computed within\n"
      "it raises MemoryError when it is read.",
      [](uint64_t limit) { return without_gil([&] { return set_memory_limit(limit); }); });
  def(m, "set_cache_limit(limit)",
      "Limits the bytes that the default device's pool keeps, and returns the earlier limit.\n\n"
      "The excess is freed now, and at each later allocation.",
      [](uint64_t limit) { return without_gil([&] { return set_cache_limit(limit); }); });
  def(m, "set_wired_limit(limit)",
      "Records the limit, and returns the earlier one. The system never pages a GPU's memory out.",
      set_wired_limit);

  def(m, "set_spilling(enabled)",
      "Says whether a GPU that is out of room spills arrays to the host, or raises MemoryError.\n\n"
      "Returns the earlier setting.",
      set_spilling);
  def(m, "get_spilled_memory()", "Bytes of arrays that are spilled to the host now.",
      get_spilled_memory);
  def(m, "keep_on_gpu(*args: object, keep=True)",
      "Keeps the arrays in these lists, tuples and dicts from being spilled, or lets them go.\n\n"
      "An update in place inherits the choice, and a newly computed array does not.",
      [](Argument trees, bool keep) {
        const std::vector<array> arrays = arrays_in(trees.object);
        without_gil([&] {
          async_eval(arrays);
          for (const array& x : arrays) keep_on_gpu(x, keep);
        });
      });
  def(m, "get_pinned_memory()", "Bytes of the host's memory that are pinned for fast copies.",
      &unlocked<get_pinned_memory>);
  def(m, "set_pinned_limit(limit)",
      "Limits the pinned bytes, and returns the earlier limit: at first half the host's memory.\n\n"
      "Beyond it, arrays stay in pageable memory and are copied more slowly.",
      set_pinned_limit);
}

}  // namespace mlx_like::python
