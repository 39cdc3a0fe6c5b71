"""Model families by name."""

from reprotrain.base.errors import InputError, unknown_name
from reprotrain.models.families import efficientnet, frozen_in_time, resnet, squeezenet, vit
from reprotrain.models.families.cntk import (
    cntk_resnet,
    inception,
    plain_convnets,
    seq2seq,
    speech_lstm,
)
from reprotrain.models.family import Family
from reprotrain.models.keras import own
from reprotrain.recipes.datasets import DataKind
from reprotrain.user_code.modules import is_own_model

# By the value of the `model` option. The first family for a kind of data is its default.
FAMILIES = {
    "resnet": resnet.RESNET,
    "resnext": resnet.RESNEXT,
    "squeezenet": squeezenet.FAMILY,
    "efficientnet": efficientnet.FAMILY,
    "vit": vit.FAMILY,
    "convnet": plain_convnets.CONVNET,
    "cntk_resnet": cntk_resnet.FAMILY,
    "bn_inception": inception.BN_INCEPTION,
    "alexnet": plain_convnets.ALEXNET,
    "vgg": plain_convnets.VGG,
    "inception_v3": inception.INCEPTION_V3,
    "speech_lstm": speech_lstm.FAMILY,
    "seq2seq": seq2seq.FAMILY,
    "frozen_in_time": frozen_in_time.FAMILY,
}


def default_model(kind: DataKind) -> str:
    """The name of the family that learns from this kind of data if the options name none."""
    return next(name for name, family in FAMILIES.items() if family.kind is kind)


def family(name: str) -> Family:
    """The family for a value of the `model` option: a built-in name or `module:function`."""
    if is_own_model(name):
        return own.FAMILY
    if name not in FAMILIES:
        hint = ". Your own is named as module:function" if "." in name else ""
        raise InputError(unknown_name("model", name, FAMILIES) + hint)
    return FAMILIES[name]
