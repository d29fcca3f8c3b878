// Python's collector cannot see through an array, so it would keep an object that holds a pending
// host call of its own method. Before each full collection we therefore use its method ourselves,
// on all that the graphs' callbacks reach: what has more references than come from within is alive.
#include <unordered_map>

#include "mlx_like/graph/contents.h"
#include "mlx_like/runtime/host/locks.h"
#include "mlx_like/transforms/recording/recording_cache.h"
#include "mlx_like/transforms/sweep/custom_rules.h"
#include "python/src/binding/array_object.h"
#include "python/src/binding/graph_callback.h"
#include "python/src/binding/stored_error.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {
namespace {

/// Python objects, nodes and what those hold, by address. To leave a reference out is safe, since
/// its target then seems to be held from outside.
class References {
 public:
  void add_callback(const GraphCallback::Held& held) {
    const std::shared_ptr<const void> holder = held.holder.lock();
    const std::shared_ptr<nb::object> function = held.function.lock();
    if (!holder || !function) return;
    add_target(holder.get(), holder.use_count() - 1);
    link(holder.get(), function->ptr());
  }

  void follow_objects() {
    while (!objects_.empty()) {
      source_ = objects_.back();
      objects_.pop_back();
      if (is_array(source_)) arrays_.push_back(source_);
      if (PyObject_IS_GC(source_) == 0) continue;
      Py_TYPE(source_)->tp_traverse(source_, visit, this);
      if (Py_TYPE(source_)->tp_finalize != nullptr && PyObject_GC_IsFinalized(source_) == 0)
        with_finalisers_.push_back(source_);
      if (const Transformed* transformed = transformed_of(source_)) {
        for (const CompiledGraph* compiled : transformed->recordings())
          recordings_.emplace_back(source_, compiled);
      }
    }
  }

  void follow_nodes() {
    if (arrays_.empty() && recordings_.empty()) return;
    const auto lock = locked(Lock::scheduling);
    for (PyObject* object : arrays_) {
      link(object, as_object(object)->value.node());
      link(object, as_object(object)->repeated);
    }
    for (const auto& [object, compiled] : recordings_) {
      link(object, compiled->recording);
      for (const NodeRef& captured : compiled->captured) link(object, captured);
    }
    while (!nodes_.empty()) {
      const Node* node = nodes_.back();
      nodes_.pop_back();
      for (const NodeRef& input : node->inputs) link(node, input);
      link_holder(node, node->action.get());
      link(node, node->rules);
      if (const Contents* contents = node->contents.load()) link(node, contents->storage);
    }
    follow_failures();
    while (!rules_.empty()) {
      const CustomRules* rules = rules_.back();
      rules_.pop_back();
      link(rules, rules->of_example);
      if (rules->recording) link(rules, *rules->recording);
    }
  }

  /// Leaves only what nothing outside reaches.
  void remove_living() {
    std::vector<const void*> living;
    for (const auto& [address, target] : targets_) {
      if (target.from_outside != 0) living.push_back(address);
    }
    while (!living.empty()) {
      const auto found = targets_.extract(living.back());
      living.pop_back();
      if (found)
        living.insert(living.end(), found.mapped().held.begin(), found.mapped().held.end());
    }
  }

  bool contains(const void* address) const { return targets_.contains(address); }

  /// The objects that are left whose finalisers have yet to run.
  std::vector<nb::object> unfinalised() const {
    std::vector<nb::object> left;
    for (PyObject* object : with_finalisers_) {
      if (contains(object)) left.push_back(nb::borrow(object));
    }
    return left;
  }

 private:
  struct Target {
    int64_t from_outside;
    SmallVector<const void*> held;
  };

  static int visit(PyObject* object, void* self) {
    auto& references = *static_cast<References*>(self);
    PyObject* const source = references.source_;
    // Names at the top of a module lead to the whole heap, and last anyway.
    const bool is_global = PyType_Check(object) || PyModule_Check(object) ||
                           (PyFunction_Check(source) && object == PyFunction_GET_GLOBALS(source));
    if (!is_global) references.link(source, object);
    return 0;
  }

  bool add_target(const void* address, int64_t count) {
    return targets_.try_emplace(address, Target{count, {}}).second;
  }

  void add_reference(const void* source, const void* target) {
    --targets_.at(target).from_outside;
    targets_.at(source).held.push_back(target);
  }

  void link(const void* source, PyObject* object) {
    if (PyObject_IS_GC(object) == 0 && !is_array(object)) return;
    if (add_target(object, Py_REFCNT(object))) objects_.push_back(object);
    add_reference(source, object);
  }

  void link(const void* source, const NodeRef& node) {
    if (!node) return;
    if (add_target(node.get(), node->references)) nodes_.push_back(node.get());
    add_reference(source, node.get());
  }

  void link(const void* source, const std::shared_ptr<const CustomRules>& rules) {
    if (rules && link_shared(source, rules)) rules_.push_back(rules.get());
  }

  void link(const void* source, const RecordedGraph& recording) {
    for (const RecordedGraph::Attachment& attachment : recording.attachments()) {
      link_holder(source, attachment.action.get());
      link(source, attachment.rules);
    }
  }

  /// Only one that has failed leads on.
  void link(const void* source, const StorageRef& storage) {
    const Buffer& home = *storage->home();
    if (storage->stand_in() || !home.ready() || !home.ready()->submitted() || !home.failure())
      return;
    if (link_shared(source, storage)) failed_.push_back(storage.get());
  }

  /// A stream's thread copies a failure from a buffer that it holds, so the buffers count first.
  void follow_failures() {
    std::vector<const Buffer*> buffers;
    for (Storage* storage : failed_) {
      storage->drop_copies();
      if (link_shared(storage, storage->home())) buffers.push_back(storage->home().get());
    }
    for (const Buffer* buffer : buffers) {
      const FailureRef& failure = buffer->failure();
      // A stream keeps one that has not been read.
      if (!failure->was_read() || !link_shared(buffer, failure)) continue;
      try {
        failure->raise();
      } catch (const StoredError& error) {
        link_holder(failure.get(), error.holder());
      } catch (...) {  // NOLINT(bugprone-empty-catch): it holds no object.
      }
    }
  }

  /// Says whether the target is new.
  template <class T>
  bool link_shared(const void* source, const std::shared_ptr<T>& target) {
    const bool is_new = add_target(target.get(), target.use_count());
    add_reference(source, target.get());
    return is_new;
  }

  void link_holder(const void* source, const void* holder) {
    if (contains(holder)) add_reference(source, holder);
  }

  std::unordered_map<const void*, Target> targets_;
  PyObject* source_ = nullptr;
  std::vector<PyObject*> objects_, arrays_, with_finalisers_;
  std::vector<std::pair<PyObject*, const CompiledGraph*>> recordings_;
  std::vector<const Node*> nodes_;
  std::vector<const CustomRules*> rules_;
  std::vector<Storage*> failed_;
};

References find_lost() {
  References references;
  for (const GraphCallback::Held& held : GraphCallback::all()) references.add_callback(held);
  references.follow_objects();
  references.follow_nodes();
  references.remove_living();
  return references;
}

/// Makes the callbacks of lost graphs None, which leaves the rest of each cycle to Python.
void break_cycles() {
  References references = find_lost();
  // As in Python, finalisers come first, since they may read an array or keep it.
  if (std::vector<nb::object> objects = references.unfinalised(); !objects.empty()) {
    for (const nb::object& object : objects) PyObject_CallFinalizer(object.ptr());
    objects.clear();
    references = find_lost();
    if (!references.unfinalised().empty()) return;
  }
  // Releasing one may run any code, so that comes last.
  std::vector<nb::object> released;
  for (const GraphCallback::Held& held : GraphCallback::all()) {
    const std::shared_ptr<nb::object> function = held.function.lock();
    if (function && references.contains(held.holder.lock().get()))
      released.push_back(std::exchange(*function, nb::none()));
  }
}

}  // namespace

void install_cycle_breaker() {
  const auto on_collection = [](nb::handle phase, nb::handle details) {
    constexpr int kOldest = 2;
    if (PyUnicode_CompareWithASCIIString(phase.ptr(), "start") == 0 &&
        nb::cast<int>(details["generation"]) == kOldest) {
      break_cycles();
    }
  };
  nb::module_::import_("gc").attr("callbacks").attr("append")(nb::cpp_function(on_collection));
}

}  // namespace mlx_like::python
