"""`nn.Module`, and the functions over trees."""

import collections
import copy
import gc
import pickle
import weakref

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
from mlx_like import utils


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = mx.ones(2)
        self._table = mx.ones(3)
        self.layers = [nn.Linear(2, 2), nn.relu, nn.Linear(2, 2, bias=False)]
        self.extras = {"shift": mx.zeros(2), "count": 3}
        self.name = "model"

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x * self.scale + self.extras["shift"]


PATHS = ["scale", "layers.0.weight", "layers.0.bias", "layers.2.weight", "extras.shift"]


def paths(tree):
    return [path for path, _ in utils.tree_flatten(tree)]


def values(tree):
    return utils.tree_map(lambda x: x.tolist(), tree)


def test_parameters_are_the_public_arrays_at_any_depth():
    model = Model()
    assert paths(model.parameters()) == PATHS
    assert model.parameters()["layers"][1] == {}
    assert values(model.parameters()) == values(model.filter_and_map(model.valid_parameter_filter))


def test_an_attribute_moves_between_the_dict_and_the_instance():
    model = Model()
    model.name, model.scale = mx.ones(1), None
    assert model.name is model["name"]
    assert model.scale is None
    assert "scale" not in model
    del model.name, model.scale
    assert not hasattr(model, "name")
    with pytest.raises(KeyError):
        model["name"]
    with pytest.raises(AttributeError, match="would hide"):
        model.values = mx.ones(1)


def test_an_error_inside_a_property_names_what_is_really_missing():
    class Broken(nn.Module):
        @property
        def layers(self):
            return self.backbone.layers

    with pytest.raises(AttributeError, match=r"^'Broken' object has no attribute 'backbone'$"):
        _ = Broken().layers


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("method", "use"),
    [
        ("__getattr__", lambda model: model.scale),
        ("__getattribute__", lambda model: model.name),
        ("__getitem__", lambda model: model["scale"]),
        ("__contains__", lambda model: "absent" in model),
        ("__missing__", lambda model: model.absent),
    ],
)
def test_a_class_may_replace_how_members_are_read(method, use, is_late):
    def replacement(self, key):
        return True

    parent = type("Parent", (Model,), {} if is_late else {method: replacement})
    model = Model()
    model.__class__ = type("Child", (parent,), {})
    if is_late:
        setattr(parent, method, replacement)
    assert use(model) is True


def test_a_module_is_freed_without_the_collector():
    model = Model()
    nn.value_and_grad(model, model.__class__.__call__)
    alive = weakref.ref(model)
    del model
    assert alive() is None


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_keeps_values_and_what_is_frozen(clone):
    model = Model().freeze(keys="bias").eval()
    twin = clone(model)
    assert values(twin.trainable_parameters()) == values(model.trainable_parameters())
    assert not twin.layers[0].training
    assert twin.layers[0] is not model.layers[0]


def test_only_what_is_not_frozen_gets_a_gradient(device):
    model = Model().freeze()
    assert paths(model.trainable_parameters()) == []
    model.unfreeze(keys=["bias", "extras.shift"], strict=True)
    _, gradients = nn.value_and_grad(model, lambda x: model(x).sum())(mx.ones((3, 2)))
    assert paths(gradients) == ["layers.0.bias", "extras.shift"]
    assert gradients["extras"]["shift"].tolist() == [3, 3]
    assert paths(model.unfreeze().trainable_parameters()) == PATHS
    with pytest.raises(KeyError, match="wieght"):
        model.freeze(keys="wieght", strict=True)


def test_a_checkpointed_module_has_the_same_gradients(device):
    model, x = Model(), mx.ones((3, 2))
    plain = nn.value_and_grad(model, lambda: model(x).sum())()
    saved = nn.value_and_grad(model, lambda: nn.utils.checkpoint(model)(x).sum())()
    utils.tree_map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), plain, saved)


@pytest.mark.parametrize(
    "tree", [{"other": mx.ones(1)}, {"scale": 1}, {"layers": [{}] * 4}, {"layers": mx.ones(1)}]
)
def test_a_strict_update_refuses_what_matches_no_parameter(tree):
    with pytest.raises(ValueError, match=r"\[update\]"):
        Model().update(tree)


@pytest.mark.parametrize("name", ["weights.safetensors", "weights.npz"])
def test_weights_come_back_from_a_file(tmp_path, name):
    model, other = Model(), Model()
    model.numbered, other.numbered = {"1": mx.ones(1)}, {"1": mx.zeros(1)}
    model.save_weights(tmp_path / name)
    assert values(other.load_weights(tmp_path / name).parameters()) == values(model.parameters())


def test_strict_loading_names_what_does_not_fit():
    model = Model()
    weights = dict(utils.tree_flatten(model.parameters()))
    with pytest.raises(ValueError, match="no parameter named: other"):
        model.load_weights({**weights, "other": mx.ones(1)})
    with pytest.raises(ValueError, match=r"lack: extras\.shift"):
        model.load_weights(list(weights.items())[:-1])
    with pytest.raises(ValueError, match=r"scale has shape \(3,\)"):
        model.load_weights({**weights, "scale": mx.ones(3)})
    model.load_weights({"other": mx.ones(1), "scale": mx.zeros(2)}, strict=False)
    assert model.scale.tolist() == [0, 0]


def test_initial_values_are_not_computed_until_they_are_read():
    before = mx.get_active_memory()
    huge = nn.Linear(1 << 20, 1 << 20)
    huge.set_dtype(mx.bfloat16)
    assert huge.weight.dtype == mx.bfloat16
    assert mx.get_active_memory() - before < 1 << 20


def test_modules_are_listed_replaced_and_printed():
    model = nn.Sequential(nn.Sequential(nn.ReLU()), nn.Linear(1, 2))
    names = sorted(name for name, _ in model.named_modules())
    assert names == ["", "layers.0", "layers.0.layers.0", "layers.1"]
    model.update_modules(utils.tree_unflatten([("layers.0.layers.0", nn.Tanh())]))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (layers.0): Sequential(",
        "    (layers.0): Tanh()",
        "  )",
        "  (layers.1): Linear(input_dims=1, output_dims=2, bias=True)",
        ")",
    ]


Pair = collections.namedtuple("Pair", "first second")
TREE = {"a": [1, (2,)], "b": Pair(3, {"c": 4})}


def test_mapping_keeps_the_form_of_a_tree():
    assert utils.tree_map(lambda x: -x, TREE) == {"a": [-1, (-2,)], "b": (-3, {"c": -4})}
    assert utils.tree_map(lambda x, y: x * y, TREE, TREE)["b"].first == 9
    assert utils.tree_map(lambda *x: sum(x), TREE, TREE, TREE)["a"] == [3, (6,)]
    assert utils.tree_map(len, TREE, is_leaf=lambda x: x is not TREE) == {"a": 2, "b": 2}
    assert utils.tree_map_with_path(lambda path, _: path, TREE)["b"] == ("b.0", {"c": "b.1.c"})


def test_flattening_and_unflattening_are_inverse():
    flat = utils.tree_flatten(TREE)
    assert flat == [("a.0", 1), ("a.1.0", 2), ("b.0", 3), ("b.1.c", 4)]
    assert utils.tree_unflatten(flat) == {"a": [1, [2]], "b": [3, {"c": 4}]}
    assert utils.tree_unflatten({"2": 1, "0": 5}) == [5, {}, 1]
    assert utils.tree_flatten([7], ".model", destination={}) == {"model.0": 7}


def test_trees_are_reduced_and_merged():
    assert utils.tree_reduce(lambda total, x: total + x, TREE) == 10
    assert utils.tree_merge({"a": [1, {}]}, {"a": [{}, 2], "b": 3}) == {"a": [1, 2], "b": 3}
    assert utils.tree_merge([1], [2], max) == [2]
    with pytest.raises(ValueError, match="merge_fn"):
        utils.tree_merge([1], [2])


@pytest.mark.parametrize(
    "use",
    [
        nn.Module.eval,
        nn.Module.named_modules,
        nn.quantize,
        lambda model: model.set_dtype(mx.float16),
        lambda model: utils.tree_map(lambda x: model, [1], is_leaf=callable),
    ],
)
def test_a_dropped_model_goes_without_waiting_for_the_collector(use):
    model = nn.Sequential(nn.Linear(64, 64))
    alive = weakref.ref(model)
    gc.disable()
    try:
        use(model)
        del model
        assert alive() is None
    finally:
        gc.enable()
