#include "python/src/binding/graph_callback.h"

#include "python/src/binding/gil.h"

namespace mlx_like::python {
namespace {

std::vector<GraphCallback::Held>& listed() {
  static auto* const list = new std::vector<GraphCallback::Held>;
  return *list;
}

}  // namespace

GraphCallback::GraphCallback(nb::handle function)
    : function_(new nb::object(nb::borrow(function)), [](nb::object* owner) {
        PyObject* const released = owner->release().ptr();
        delete owner;
        // Python's exit ends a finaliser by unwinding its thread, which no destructor survives.
        defer_release([released] { Py_XDECREF(released); });
      }) {}

void GraphCallback::set_holder(const std::shared_ptr<const void>& holder) const {
  if (listed().size() == listed().capacity()) listed().reserve(2 * all().size());
  listed().push_back({holder, function_});
}

const std::vector<GraphCallback::Held>& GraphCallback::all() {
  std::erase_if(listed(), [](const Held& held) { return held.holder.expired(); });
  return listed();
}

}  // namespace mlx_like::python
