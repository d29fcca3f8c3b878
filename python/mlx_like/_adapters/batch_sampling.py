"""Draws for a batch's rows at once the tokens that their own samplers would draw in turn."""

import collections
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import mlx_like.core as mx
from mlx_like._adapters.adapter import Function, FunctionAdapter


class Filters(NamedTuple):
    """Rows that agree in these share their kernels."""

    has_top_p: bool
    min_p: float
    min_tokens_to_keep: int
    top_k: int


class Recipe(NamedTuple):
    temperature: float
    top_p: float
    filters: Filters


# Not an attribute of the sampler, which functools.wraps would copy to a function that does more.
_RECIPES = weakref.WeakKeyDictionary[Function, Recipe]()


def _recipe_of(sampler: Function) -> Recipe | None:
    return _RECIPES.get(sampler) if isinstance(sampler, FunctionType) else None


@dataclass(frozen=True)
class RecipeAdapter(FunctionAdapter):
    """Notes on each sampler what it was made from. The batch's adapter checks what that means."""

    def _substitute(self, module: ModuleType, fallback: Function) -> Function:
        def make_sampler(**given: Any) -> Function:
            sampler: Function = fallback(**given)
            is_plain = all(isinstance(given[name], int | float) for name in self.parameters[:-1])
            if is_plain and given["temp"] != 0 and given["xtc_probability"] <= 0:
                top_p, top_k = given["top_p"], max(given["top_k"], 0)
                filters = Filters(0 < top_p < 1, given["min_p"], given["min_tokens_to_keep"], top_k)
                _RECIPES[sampler] = Recipe(given["temp"], top_p, filters)
            return sampler

        return make_sampler


def _skip_draw() -> Any:
    """The state from which the skipped draw would have split its key."""
    state = mx.random.state[0].tolist()
    mx.random.uniform()
    return state


def _draw_row(logits: mx.array, state: mx.array) -> mx.array:
    return mx.random.categorical(logits[None], key=mx.random.split(state)[1])[0]


def _draw(module: Any, logprobs: mx.array, recipes: list[Recipe], states: list[Any]) -> mx.array:
    filters = recipes[0].filters
    if filters.has_top_p:
        logprobs = module.apply_top_p(logprobs, mx.array([[each.top_p] for each in recipes]))
    if filters.min_p:
        logprobs = module.apply_min_p(logprobs, filters.min_p, filters.min_tokens_to_keep)
    if filters.top_k:
        logprobs = module.apply_top_k(logprobs, filters.top_k)
    scales = mx.array([[1 / each.temperature] for each in recipes], logprobs.dtype)
    tokens: mx.array = mx.vmap(_draw_row)(logprobs * scales, mx.array(states, mx.uint32))
    return tokens


def sample(module: Any, samplers: Sequence[Function], logprobs: mx.array) -> mx.array:
    """Each kind of row is queued alone, so that a new mix of them needs no plan."""
    if all(sampler is samplers[0] for sampler in samplers):
        shared: mx.array = samplers[0](logprobs)
        return shared
    tokens = mx.array([0] * len(samplers), mx.uint32)
    greedy, alike, states = [], collections.defaultdict(list), {}
    recipes = [_recipe_of(sampler) for sampler in samplers]
    for row, (sampler, recipe) in enumerate(zip(samplers, recipes, strict=True)):
        if sampler is module.greedy_sampler:
            greedy.append(row)
        elif recipe:
            alike[recipe.filters].append(row)
            states[row] = _skip_draw()
        else:
            tokens[row : row + 1] = sampler(logprobs[row : row + 1])
            mx.async_eval(tokens)
    for rows in alike.values():
        own: Any = [recipes[row] for row in rows]
        if len(rows) == len(samplers):
            return _draw(module, logprobs, own, list(states.values()))
        places = mx.array(rows)
        tokens[places] = _draw(module, logprobs[places], own, [states[row] for row in rows])
        mx.async_eval(tokens)
    if greedy:
        places = mx.array(greedy)
        tokens[places] = module.greedy_sampler(logprobs[places])
    return tokens
