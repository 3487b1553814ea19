"""The default method's searcher: gravity moves, fuzzy control varies, and the ER grader screens.

It is told the error that each point is expected to reach. `runs.auto` gives it its first
points and promotes its best. docs/auto.md has the whole method.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nas_jax.searchers import fuzzy, gsa
from nas_jax.searchers import list_operators as lists
from nas_jax.searchers.gsa import best_first
from nas_jax.searchers.screen import STANDARDS, Screen, Standards
from nas_jax.searchers.searcher import Ask, Score, Searcher
from nas_jax.searchers.space import Point, Space

MOST_TRIES = 50

Outlook = Callable[[Point], float]
"""What is forecast of a point before any trial. Over 1, it is not worth one."""


class State(NamedTuple):
    swarm: gsa.State
    starts: tuple[Point, ...]
    first: int  # the first population's size
    outlook: Outlook
    screen: Screen
    screened_out: int = 0


@dataclasses.dataclass(frozen=True)
class JoinedSearch(Searcher):
    # Each part can be switched off, gravity for random draws.
    use_gravity: bool = True
    use_fuzzy_control: bool = True
    use_screen: bool = True
    use_halving: bool = True

    @property
    def gravity(self) -> gsa.GravitationalSearch:
        sizes = self.space, self.population, self.iterations
        return gsa.GravitationalSearch(
            *sizes, use_crossover=False, use_mutation=False, avoid_repeats=True
        )

    def init(
        self,
        starts: tuple[Point, ...] = (),
        first: int | None = None,
        outlook: Outlook = lambda _: 1.0,
        standards: Standards = STANDARDS,
    ) -> State:
        return State(gsa.State(), starts, first or self.population, outlook, Screen((), standards))

    def ask(self, state: State, rng: np.random.Generator) -> tuple[Ask, State]:
        swarm, is_first = state.swarm, state.swarm.phase == "draw"
        if self.use_screen and self._has_recipes:
            trials = [(self.space.candidate(x.point).recipe, x.loss) for x in swarm.history]
            state = state._replace(screen=state.screen.learn(trials))
        points = list(state.starts * (swarm.iteration == 0))
        count = state.first - len(points) if is_first else len(swarm.agents)
        moved: Sequence[Point | None] = [None] * count
        if self.use_gravity and not is_first:
            moved, swarm = self.gravity.move_all(swarm, rng)
        elif is_first and points and self.use_gravity:
            moved = [points[place % len(points)] for place in range(count)]

        rates = self._rates(swarm)
        seen = set(map(self._identity, (*points, *(entry.point for entry in swarm.history))))
        for place, start in enumerate(moved):
            is_crossed = not is_first and place >= count / 2 and rng.random() < rates.crossover
            point, state = self._propose(state, seen, start, is_crossed, rates, rng)
            points.append(point)
            seen.add(self._identity(point))
        swarm = swarm._replace(asked=tuple(points))
        return Ask(swarm.iteration, swarm.asked), state._replace(swarm=swarm)

    def tell(self, state: State, scores: Sequence[Score]) -> State:
        swarm = self.gravity.tell(state.swarm, scores)
        # With so few trials none is spent on a poor position, so each agent goes on from its best.
        agents = tuple(agent._replace(now=agent.own_best) for agent in swarm.agents)
        return state._replace(swarm=swarm._replace(agents=best_first(agents)))

    def describe(self, state: State) -> dict[str, float]:
        figures = {
            "screened_out": state.screened_out,
            "settings_learned": len(state.screen.learned),
        }
        rate = {"mutation_rate": self._rates(state.swarm).mutation}
        return self.gravity.describe(state.swarm) | rate | figures

    def _propose(
        self,
        state: State,
        seen: set[Hashable],
        start: Point | None,
        is_crossed: bool,
        rates: fuzzy.Rates,
        rng: np.random.Generator,
    ) -> tuple[Point, State]:
        """The first variation that is new, passes the screen and is promising; else the nearest."""
        faults = {}
        for tries in range(MOST_TRIES):
            point = start or self.space.draw(rng)
            if start and is_crossed and tries < MOST_TRIES / 2:
                point = lists.crossover(self.space, point, state.swarm.best.point, rng)
            point = self._varied(point, rates, rng) if start else point
            is_old = self._identity(point) in seen
            is_barred = not is_old and not self._passes(state.screen, point)
            state = state._replace(screened_out=state.screened_out + is_barred)
            faults[point] = is_old, is_barred, max(state.outlook(point), 1)
            if faults[point] == (False, False, 1):
                break
        return min(faults, key=faults.__getitem__), state

    @property
    def _has_recipes(self) -> bool:
        return type(self.space).candidate is not Space.candidate

    def _identity(self, point: Point) -> Hashable:
        """Several points may mean one candidate."""
        return self.space.candidate(point) if self._has_recipes else point

    def _passes(self, screen: Screen, point: Point) -> bool:
        is_screened = self.use_screen and self._has_recipes
        return not is_screened or screen.passes(self.space.candidate(point).recipe)

    def _rates(self, swarm: gsa.State) -> fuzzy.Rates:
        fitness = [1 - min(agent.now.loss, 1) for agent in swarm.agents]
        if not (self.use_fuzzy_control and fitness):
            return fuzzy.INITIAL_RATES
        return fuzzy.rates_at(fuzzy.degree_of(fitness, "error"))

    def _varied(self, point: Point, rates: fuzzy.Rates, rng: np.random.Generator) -> Point:
        if rng.random() < rates.constant_mutation:
            point = lists.mutate(self.space, point, rng)
        return lists.nudge(self.space, point, rates.mutation, rng)
