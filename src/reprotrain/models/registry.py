"""Model families by name."""

from reprotrain.errors import InputError, unknown_name
from reprotrain.models import efficientnet, resnet, resnext, squeezenet
from reprotrain.models.family import Family

FAMILIES = {
    "resnet": resnet.FAMILY,
    "resnext": resnext.FAMILY,
    "squeezenet": squeezenet.FAMILY,
    "efficientnet": efficientnet.FAMILY,
}


def family(name: str) -> Family:
    if name not in FAMILIES:
        raise InputError(unknown_name("model", name, FAMILIES))
    return FAMILIES[name]
