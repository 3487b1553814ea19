"""What each paper claims, in the terms of the evidence that its script leaves."""

from collections.abc import Mapping
from typing import NamedTuple


class Claim(NamedTuple):
    """That `method` does better than `rival`, or reaches the published `levels`, by data set."""

    text: str
    published: str
    evidence: str
    method: str
    rival: str | None = None
    levels: Mapping[str, float] = {}
    is_pooled: bool = False  # over the data sets
    only: str | None = None  # the data set that it is made of


def _mechanism(text: str, variant: str, published: str = "no figure") -> Claim:
    return Claim(text, published, "mechanisms", variant.partition(":")[0], variant)


def _pairing(schedule: str, dimension: int) -> str:
    return f"resnet110-{schedule}-{310 if schedule == 'sgdr' else 500}-{dimension}-10-2"


# Stand-ins for a paper's sets, such as the regenerated variants, have no published level.
GSA_LEVELS = {"mnist": 3, "mnist_rd": 3, "mnist_rb": 3, "mnist_bi": 6, "fashion_mnist": 3}
FMCGEP_LEVELS = {"mnist": 0.68, "cifar10": 16.37}
ER_LEVELS = {"tf_flowers": 9.6, "cifar10": 9.6}
LOST, OURS = "lost", "our check"

CLAIMS = {
    "GSA_DNN": (
        Claim("Reaches its test errors", "at most", "gsa", "gsa", levels=GSA_LEVELS),
        Claim("Beats evoCNN", LOST, "gsa", "gsa", "evocnn"),
        Claim("Beats random search", OURS, "gsa", "gsa", "random"),
        Claim("Beats evoCNN", LOST, "mechanisms", "gsa", "evocnn"),
        Claim("Beats random search", OURS, "mechanisms", "gsa", "random"),
        Claim("Beats its operators alone (psoCNN)", OURS, "mechanisms", "gsa", "pso"),
        _mechanism("Masses help", "gsa: no masses"),
        _mechanism("Falling gravity helps", "gsa: constant gravity"),
        _mechanism("Logarithmic gravity beats linear", "gsa: linear gravity"),
        _mechanism("Crossover helps", "gsa: no crossover"),
        _mechanism("Mutation helps", "gsa: no mutation"),
    ),
    "FMCGEP-CNN": (
        Claim("Reaches its test errors", "", "fmcgep", "fmcgep", levels=FMCGEP_LEVELS),
        Claim("Beats evoCNN", LOST, "fmcgep", "fmcgep", "evocnn"),
        Claim("Beats random search", OURS, "fmcgep", "fmcgep", "random"),
        Claim(
            "Beats a linear classifier",
            "0.68; about 9.1",
            "fmcgep",
            "fmcgep",
            "linear",
            only="mnist",
        ),
        Claim("Beats LeNet-5", "0.68; about 0.8", "fmcgep", "fmcgep", "lenet5", only="mnist"),
        Claim("Beats ResNet-18", "16.37; 17", "fmcgep", "fmcgep", "resnet18", only="cifar10"),
        Claim("Beats evoCNN", LOST, "mechanisms", "fmcgep", "evocnn"),
        Claim("Beats random search", OURS, "mechanisms", "fmcgep", "random"),
        _mechanism("Homeotic genes help", "fmcgep: no homeotic genes"),
        _mechanism("Fuzzy control helps", "fmcgep: no fuzzy control"),
        _mechanism("Crossover helps", "fmcgep: no crossover"),
        _mechanism("Mutation helps", "fmcgep: no mutation"),
        _mechanism("Mutating constants helps", "fmcgep: no constant mutation"),
        _mechanism("Elitism helps", "fmcgep: no elitism", OURS),
        _mechanism("Tournaments help", "fmcgep: no tournaments"),
    ),
    "ER grading": (
        Claim("Grades nine in ten correctly", "", "er", "er", levels=ER_LEVELS),
        Claim("Beats KNN", LOST, "er", "er", "knn", is_pooled=True),
        Claim("Beats ELM", LOST, "er", "er", "elm", is_pooled=True),
        Claim("Beats a random forest", LOST, "er", "er", "random_forest", is_pooled=True),
        Claim("Beats the commonest grade", OURS, "er", "er", "majority", is_pooled=True),
        Claim("Dynamic weights help", "no figure", "er", "er", "static_weights", is_pooled=True),
    ),
    "CapProNet with restarts": (
        Claim(
            "Reaches its test error", "", "capsule", _pairing("sgdr", 2), levels={"cifar10": 5.05}
        ),
        Claim(
            "310 epochs of restarts beat 500 of steps",
            "WRN: 3.56; 3.64",
            "capsule",
            _pairing("sgdr", 4),
            _pairing("step", 4),
        ),
        Claim(
            "Capsules beat a linear head, with restarts",
            LOST,
            "capsule",
            _pairing("sgdr", 4),
            _pairing("sgdr", 0),
        ),
        Claim(
            "Capsules beat a linear head, with steps",
            LOST,
            "capsule",
            _pairing("step", 4),
            _pairing("step", 0),
        ),
        Claim(
            "With a linear head, 500 epochs of steps beat 310 of restarts",
            LOST,
            "capsule",
            _pairing("step", 0),
            _pairing("sgdr", 0),
        ),
    ),
}
