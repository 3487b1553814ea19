"""GSA_DNN: gravitational search over variable-length layer lists.

An iteration has three phases. Heavier agents pull each agent's slots, the worse half is crossed
with the best, and a best that has stalled is mutated. The paper describes gravity but never joins
it to its lists: docs/gsa.md says which steps and values are the paper's and which are ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from nas_jax.options import Positive
from nas_jax.searchers import list_operators as lists
from nas_jax.searchers.gravity import GravitySchedule, gravity, masses
from nas_jax.searchers.novelty import Novelty, Variants
from nas_jax.searchers.searcher import Ask, Chance, Score, Scored, Searcher, best_of, scored
from nas_jax.searchers.space import Items, Point, Slots, pick


class Agent(NamedTuple):
    now: Scored
    own_best: Scored
    speed: float = 0.0  # the chance that each of its slots moves


class State(NamedTuple):
    iteration: int = 0
    phase: Literal["draw", "move", "cross", "mutate"] = "draw"
    agents: tuple[Agent, ...] = ()
    best: Scored = Scored((), np.inf)
    stalled: int = 0  # iterations begun since the best loss last fell
    asked: tuple[Point, ...] = ()
    history: tuple[Scored, ...] = ()  # kept only to avoid repeats


def next_speed(speed: float, inertia: float, strength: float, pulls: np.ndarray) -> float:
    """v <- min(1, r * v + G * sum of q_j * M_j)."""
    return min(1.0, inertia * speed + strength * float(pulls.sum()))


@dataclasses.dataclass(frozen=True)
class GravitationalSearch(Searcher):
    global_pull: Chance = 0.5  # Cg
    highest_gravity: Positive = 1.5
    lowest_gravity: Positive = 0.15
    alpha: Positive = 20.0
    stall_limit: Annotated[int, Meta(ge=0)] = 2
    # Each of the four mechanisms can be switched off, gravity by a constant schedule.
    schedule: GravitySchedule = "logarithmic"
    use_masses: bool = True
    use_crossover: bool = True
    use_mutation: bool = True
    # These two are not the paper's.
    avoid_repeats: bool = False
    variants: Variants = 5

    def init(self) -> State:
        return State()

    def ask(self, state: State, rng: np.random.Generator) -> tuple[Ask, State]:
        match state.phase:
            case "draw":
                points = self.draw_population(rng)
            case "move":
                points, state = self.move_all(state, rng)
            case "cross":
                worse = best_first(state.agents)[self.population - self.population // 2 :]
                points = tuple(
                    self.space.draw(rng)  # a failure is never a parent
                    if agent.now.failed
                    else lists.crossover(self.space, agent.now.point, state.best.point, rng)
                    for agent in worse
                )
            case "mutate":
                points = (lists.mutate(self.space, state.best.point, rng),)
        if self.avoid_repeats:
            renew = Novelty(state.history, self.variants).renew
            points = tuple(
                renew(point, lambda x: lists.mutate(self.space, x, rng), lambda x: x)
                for point in points
            )
        return Ask(state.iteration, points), state._replace(asked=points)

    def tell(self, state: State, scores: Sequence[Score]) -> State:
        results = scored(state.asked, scores)
        if self.avoid_repeats:
            state = state._replace(history=(*state.history, *results))
        best = best_of(state.best, *results)
        stalled = 0 if best.loss < state.best.loss else state.stalled + (state.phase == "move")
        if state.phase == "move":
            agents = tuple(
                Agent(result, best_of(agent.own_best, result), agent.speed)
                for agent, result in zip(state.agents, results, strict=True)
            )
        else:  # newcomers replace the worst agents if they are better
            agents = best_first((*state.agents, *(Agent(new, new) for new in results)))
        state = state._replace(agents=agents[: self.population], best=best, stalled=stalled)

        if best.failed:
            return State(state.iteration + 1, history=state.history)
        if state.phase == "move" and self.use_crossover and self.population > 1:
            return state._replace(phase="cross")
        if state.phase != "mutate" and self.use_mutation and stalled >= self.stall_limit:
            return state._replace(phase="mutate")
        return state._replace(iteration=state.iteration + 1, phase="move")

    def describe(self, state: State) -> dict[str, float]:
        """The agents' mean speed, and the gravity of their next move."""
        if not state.agents:
            return {}
        speeds = [agent.speed for agent in state.agents]
        return {"gravity": self._gravity(state), "mean_speed": float(np.mean(speeds))}

    def _gravity(self, state: State) -> float:
        share = (state.iteration - 1) / self.iterations
        return gravity(share, self.schedule, self.highest_gravity, self.lowest_gravity, self.alpha)

    def move_all(self, state: State, rng: np.random.Generator) -> tuple[tuple[Point, ...], State]:
        strength = self._gravity(state)
        weights = masses([agent.now.loss for agent in state.agents])
        points, agents = [], []
        for index, agent in enumerate(state.agents):
            if self.use_masses:
                pulling = weights * (weights > weights[index])
            else:
                others = [i != index and not a.now.failed for i, a in enumerate(state.agents)]
                pulling = np.array(others) / self.population
            pulls = rng.random(len(pulling)) * pulling
            speed = next_speed(agent.speed, rng.random(), strength, pulls)
            own_best = state.best if agent.own_best.failed else agent.own_best
            attractor = pick(state.agents, rng, pulls.tolist()).now if pulls.any() else own_best
            guides = zip(state.best.point, own_best.point, attractor.point, strict=True)
            moved = tuple(
                self.move_list(slots, items, guide_lists, speed, rng)
                for slots, items, guide_lists in zip(
                    self.space.lists, agent.now.point, guides, strict=True
                )
            )
            points.append(self.space.repair(moved, rng))
            agents.append(agent._replace(speed=speed))
        return tuple(points), state._replace(agents=tuple(agents))

    def move_list(
        self,
        slots: Slots,
        items: Items,
        guides: tuple[Items, Items, Items],
        speed: float,
        rng: np.random.Generator,
    ) -> Items:
        """`guides` are the global best, the agent's own best and its attractor."""
        position, *aligned = lists.align(slots, items, *guides)
        odds = self.global_pull, (1 - self.global_pull) / 2, (1 - self.global_pull) / 2
        goals = [
            pick(aligned, rng, odds)[place] if rng.random() < speed else ours
            for place, ours in enumerate(position)
        ]
        changes = [
            lists.approach(slots, ours, goal, rng)
            if ours and goal and change is lists.Mark.KEEP
            else change
            for ours, goal, change in zip(
                position, goals, lists.difference(goals, position), strict=True
            )
        ]
        return lists.update(position, changes)


def best_first(agents: tuple[Agent, ...]) -> tuple[Agent, ...]:
    return tuple(sorted(agents, key=lambda agent: agent.now.loss))
