#pragma once

#include <vector>

#include "mlx_like/transforms/recording/recording_cache.h"
#include "python/src/transforms/transformed.h"

namespace mlx_like::python {

/// The arguments of a compiled function: its arrays in order, and words for everything else.
class CallKey {
 public:
  /// Checks nothing, and serves only to find a recording.
  explicit CallKey(const Call& call) { add_call(call); }

  /// Throws for an argument that is no array, constant or container, unless it is a method's
  /// first.
  CallKey(const Call& call, bool is_method);

  /// The same for a tree of captured state, in which anything may lie.
  explicit CallKey(nb::handle state);

  void append(const CallKey& other);

  RecordingCache::Constants constants;
  Inputs arrays;
  /// The objects whose addresses are among the words, but for types that last forever.
  std::vector<nb::object> held;

 private:
  /// In an object's attributes, and in a dict's keys, anything but a constant counts by identity.
  /// So it does in state, but for arrays.
  enum class Place : uint8_t { argument, state, attribute };

  void add_call(const Call& call);
  void add(PyObject* tree, Place place);
  bool add_constant(PyObject* object);
  void add_text(PyObject* text);
  void add_dict(PyObject* dict, Place place);
  void add_set(PyObject* set);
  void add_type(PyTypeObject* type);
  void add_address(PyObject* object);

  bool is_checked_ = false;
  nb::handle self_;
};

}  // namespace mlx_like::python
