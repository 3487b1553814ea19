import pytest

from nas_jax import InputError
from nas_jax.architecture import Architecture, Capsule, Conv, lay_out, named_network, parse, to_text


@pytest.mark.parametrize(
    ("name", "shape", "classes", "parameters"),
    [
        ("linear", (28, 28, 1), 10, 7_850),
        ("LeNet-5", (28, 28, 1), 10, 61_706),
        ("resnet18", (224, 224, 3), 1000, 11_689_512),
        ("resnet20", (32, 32, 3), 10, 269_722),
    ],
)
def test_parameter_counts_are_the_published_ones(name, shape, classes, parameters):
    network = named_network(name)
    assert lay_out(network, shape, classes).parameters == parameters
    assert parse(to_text(network)) == network


@pytest.mark.parametrize(
    ("name", "features", "linear", "capsule"),
    [
        ("resnet110", 64, 1_727_962, 1_729_872),
        ("preact_resnet164", 256, 1_703_258, 1_710_928),
        ("wrn28_10", 640, 36_479_194, 36_498_384),
        ("densenet100_12", 342, 769_162, 779_412),
    ],
)
def test_capsule_backbones_have_the_published_sizes(name, features, linear, capsule):
    plain = named_network(name)
    for network, parameters in (plain, linear), (Architecture(plain.body, Capsule(4)), capsule):
        layout = lay_out(network, (32, 32, 3), 10)
        assert (layout.layers[-2].input, layout.parameters) == ((8, 8, features), parameters)
        assert parse(to_text(network)) == network


def test_vgg16_has_the_published_convolutions():
    layers = lay_out(named_network("vgg16"), (224, 224, 3), 1000).layers
    convolutions = [x for x in layers if isinstance(x.layer, Conv)]
    assert sum((9 * x.input[-1] + 1) * x.output[-1] for x in convolutions) == 14_714_688
    assert convolutions[-1].output == (14, 14, 512)


@pytest.mark.parametrize(
    "name", ["linear", "vgg11", "resnet18", "resnet8", "preact_resnet11", "wrn10_1", "densenet10_2"]
)
@pytest.mark.parametrize("shape", [(8, 8, 1), (27, 150, 3)])
def test_they_fit_small_and_odd_images(name, shape):
    assert lay_out(named_network(name), shape, 7).layers[-1].output == (7,)


@pytest.mark.parametrize(
    "name", ["vgg", "vgg12", "resnet152", "resnet19", "wrn28", "densenet99_12", "resnet999999998"]
)
def test_another_member_of_a_family_is_refused(name):
    with pytest.raises(InputError, match="choose from linear, lenet5"):
        named_network(name)
