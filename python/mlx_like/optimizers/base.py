"""What every optimizer does: keep a state for each parameter, and walk the trees."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.nn.layers.base import Module
from mlx_like.optimizers.schedulers import Schedule
from mlx_like.utils import tree_flatten, tree_map, tree_map_with_path, tree_unflatten

LearningRate = float | array | Schedule
Filter = Callable[[str, array], bool]
State = dict[str, Any]
T = TypeVar("T")


class Optimizer:
    """The base of the optimizers. A new one defines `init_single` and `apply_single`.

    The step and the learning rate are arrays in `state`, so a new value changes no plan.
    """

    # What `_once` has computed in this step. Between steps it keeps nothing.
    _shared: dict[Any, Any] | None = None
    # Set while a MultiOptimizer takes its step, which fails or succeeds as a whole.
    _is_part = False

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._initialized = False
        self._state: State = {"step": mx.array(0, mx.uint64)}
        self._schedulers = dict(schedulers or {})

    def update(self, model: Module, gradients: Any) -> None:
        """Takes one step on the model's parameters that have a gradient."""
        model.update(self.apply_gradients(gradients, model))

    def init(self, parameters: Any) -> None:
        """Gives a state to each parameter that has none. A step does so too."""
        self._state = self._with_states(parameters, self._state)
        self._initialized = True

    def init_single(self, parameter: array, state: State) -> None:
        """Fills the empty state of one parameter."""
        raise NotImplementedError(f"[Optimizer] {type(self).__name__} must define init_single.")

    def apply_gradients(self, gradients: Any, parameters: Any) -> Any:
        """Takes one step, and returns the new parameters in a tree like that of the gradients.

        If a gradient fails, they and the state keep their values, and the error is raised once.
        """
        self._complete_state(gradients)
        return self._committed(lambda: self._stepped(gradients, parameters), parameters)

    def apply_single(self, gradient: array, parameter: array, state: State) -> array:
        """The next value of one parameter. It updates the state in place."""
        raise NotImplementedError(f"[Optimizer] {type(self).__name__} must define apply_single.")

    @property
    def state(self) -> State:
        """A tree of arrays: the step, the learning rate and each parameter's state."""
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        self._initialized = False
        # A compiled step may have captured the dict, so that stays and only its contents change.
        contents = tree_map(lambda leaf: leaf, state)
        self._state.clear()
        self._state.update(contents)

    @property
    def step(self) -> array:
        """The number of steps taken."""
        step: array = self.state["step"]
        return step

    @property
    def learning_rate(self) -> array:
        """The rate of the last step, or before that of the first."""
        rate: array = self.state["learning_rate"]
        return rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | array) -> None:
        self.state["learning_rate"] = mx.array(learning_rate)
        if self._shared:
            self._shared.clear()

    def _maybe_schedule(self, name: str, param: LearningRate) -> None:
        """Puts a value in the state. A schedule renews it before each step."""
        if callable(param):
            self._schedulers[name] = param
            param = param(self.step)
        self.state[name] = mx.array(param)

    def _complete_state(self, gradients: Any) -> None:
        if self._initialized:
            # A parameter that was frozen until now has no state.
            self._with_states(gradients, self.state)
        else:
            self.init(gradients)

    def _committed(self, take_step: Callable[[], Any], parameters: Any) -> Any:
        """The step's new parameters. They and the state are rolled back if any of them fails."""
        if self._is_part:
            return take_step()
        earlier = mx._snapshot([parameters, self.state])
        updated = [take_step(), self.state]
        mx._commit(updated, earlier)
        return updated[0]

    def _stepped(self, gradients: Any, parameters: Any) -> Any:
        state = self.state
        for name, schedule in self._schedulers.items():
            state[name] = mx.array(schedule(self.step))
        state["step"] = self.step + 1
        self._shared = {}
        try:
            return self._applied(gradients, parameters, state)
        finally:
            self._shared = None

    def _once(self, compute: Callable[[mx.Dtype], T], dtype: mx.Dtype) -> T:
        """`compute(dtype)`: scalars that all the parameters of a step share."""
        if self._shared is None:
            return compute(dtype)
        value: T | None = self._shared.get((compute, dtype))
        if value is None:
            value = self._shared[compute, dtype] = compute(dtype)
        return value

    def _rate(self, dtype: mx.Dtype) -> array:
        return self.learning_rate.astype(dtype)

    def _with_states(self, tree: Any, state: Any) -> Any:
        """The state, completed in place where it can be. A saved one lacks its empty branches."""
        if isinstance(tree, dict):
            if not isinstance(state, dict):
                # tree_unflatten reads keys such as "0" as positions.
                state = {str(i): item for i, item in enumerate(state)}
            for key, child in tree.items():
                known = state.get(key, {})
                if type(child) is not array or not known:
                    state[key] = self._with_states(child, known)
        elif isinstance(tree, list | tuple):
            if not isinstance(state, list):
                state = list(state)
            state += [{} for _ in tree[len(state) :]]
            for i, child in enumerate(tree):
                state[i] = self._with_states(child, state[i])
        elif not state:
            self.init_single(tree, state)
        return state

    def _applied(self, gradients: Any, parameters: Any, state: Any) -> Any:
        if isinstance(gradients, dict):
            new = {}
            for key, gradient in gradients.items():
                apply = self.apply_single if type(gradient) is array else self._applied
                new[key] = apply(gradient, parameters[key], state[key])
            return new
        if isinstance(gradients, list | tuple):
            # A comprehension would make cells for its variables in every call of this method.
            items = []
            for i, gradient in enumerate(gradients):
                items.append(self._applied(gradient, parameters[i], state[i]))
            if hasattr(gradients, "_make"):
                return gradients._make(items)
            return type(gradients)(items)
        return self.apply_single(gradients, parameters, state)


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose `filter(path, gradient)` takes it.

    The last optimizer has no filter, and takes the rest.
    """

    def __init__(
        self,
        optimizers: Sequence[Optimizer],
        filters: Sequence[Filter] = [],
    ) -> None:
        super().__init__()
        if len(filters) != len(optimizers) - 1:
            raise ValueError(
                f"[MultiOptimizer] There must be one more optimizer than filters, not "
                f"{len(optimizers)} and {len(filters)}."
            )
        self.optimizers = optimizers
        self.filters: list[Filter] = [*filters, lambda path, gradient: True]

    def _shares(self, tree: Any) -> list[tuple[Optimizer, Any]]:
        shares: list[list[tuple[str, array]]] = [[] for _ in self.optimizers]
        for path, leaf in tree_flatten(tree):
            taker = next(i for i, takes in enumerate(self.filters) if takes(path, leaf))
            shares[taker].append((path, leaf))
        return [
            (optimizer, tree_unflatten(share) if share else {})
            for optimizer, share in zip(self.optimizers, shares, strict=True)
        ]

    def init(self, parameters: Any) -> None:
        for optimizer, share in self._shares(parameters):
            optimizer.init(share)

    def _complete_state(self, gradients: Any) -> None:
        for optimizer, share in self._shares(gradients):
            optimizer._complete_state(share)

    def _stepped(self, gradients: Any, parameters: Any) -> Any:
        new: dict[str, array] = {}
        for optimizer, share in self._shares(gradients):
            optimizer._is_part = True
            try:
                tree_flatten(optimizer.apply_gradients(share, parameters), destination=new)
            finally:
                optimizer._is_part = False
        return tree_map_with_path(lambda path, _: new[path], gradients)

    @property
    def state(self) -> State:
        """The optimizers' states, in a list under "states"."""
        return {"states": [optimizer.state for optimizer in self.optimizers]}

    @state.setter
    def state(self, state: State) -> None:
        if len(state.get("states", ())) != len(self.optimizers):
            raise ValueError(
                f"[MultiOptimizer] The state needs a list of {len(self.optimizers)} under 'states'."
            )
        for optimizer, own in zip(self.optimizers, state["states"], strict=True):
            optimizer.state = own

    @property
    def step(self) -> array:
        """The number of steps taken."""
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> array:
        """The first optimizer's rate. Setting it sets them all."""
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | array) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate
