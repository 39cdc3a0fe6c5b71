"""Options of the loss, the update rule, and which weights it starts from and trains."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from reprotrain.recipes.schema.fields import (
    IMAGES,
    LISTED,
    LOWER_CASE,
    MATHS,
    Count,
    Exponent,
    Names,
    Only,
    OptionGroup,
    Probability,
    Proportion,
)
from reprotrain.recipes.schema.parts import WeightGroups, name_or_plug_in

OPTIMISER_NAMES = (
    "SGD",
    "momentum",
    "RMSprop",
    "Adam",
    "AdamW",
    "Muon",
    "LARS",
    "cntk_momentum",
    "FSAdaGrad",
)
_CNTK_MOMENTUM = ("cntk_momentum",)
_FSADAGRAD = ("FSAdaGrad",)
_CNTK = _CNTK_MOMENTUM + _FSADAGRAD
_ADAM = ("Adam", "AdamW")
_MUON = ("Muon",)
_LARS = ("LARS",)
_RMSPROP = ("RMSprop",)


class OptimiserOptions(OptionGroup):
    """The options of the loss and the update rule."""

    label_smoothing: Annotated[Probability, MATHS, Only(kind=IMAGES)] = 0.0
    """Sets the share of each target that is spread evenly over the classes that
    label_smoothing_over names."""

    label_smoothing_over: Annotated[
        Literal["wrong_classes", "all_classes"], LOWER_CASE, MATHS, Only(kind=IMAGES)
    ] = "wrong_classes"
    """Chooses who shares label_smoothing: the wrong classes, as in Graphcore's trainer, or all
    classes, as in PyTorch and Keras."""

    weight_decay: Annotated[NonNegativeFloat, MATHS]
    """Sets the factor of weight decay. It is added to the gradient, except under AdamW, Muon or
    decoupled_decay."""

    decoupled_decay: Annotated[bool, MATHS] = False
    """Multiplies each weight by 1 - rate * weight_decay, and leaves the gradient alone. AdamW
    always does, and Muon does unless this is stated as false."""

    gradient_clip: Annotated[PositiveFloat | None, MATHS] = None
    """Clips each value of an update's mean gradient to this magnitude."""

    gradient_clip_norm: Annotated[PositiveFloat | None, MATHS] = None
    """Scales an update's mean gradient down to this norm, taken over all weights."""

    optimiser: Annotated[
        Literal[OPTIMISER_NAMES] | str,  # type: ignore[valid-type]
        name_or_plug_in("optimiser", *OPTIMISER_NAMES),
        MATHS,
    ] = "SGD"
    """Chooses the update rule, or names your own as module:function."""

    momentum: Annotated[
        Probability, MATHS, Only(optimiser=("momentum", "RMSprop", "Muon", "LARS", *_CNTK))
    ] = 0.9
    """Sets the share of the velocity that each update keeps."""

    momentum_time_constants: Annotated[
        tuple[NonNegativeFloat, ...], LISTED, MATHS, Only(optimiser=_CNTK)
    ] = ()
    """Gives the momentum as time constants in samples, where momentum is exp(-batch / constant). It
    overrides momentum."""

    momentum_epochs: Annotated[tuple[Count, ...], LISTED, MATHS, Only(optimiser=_CNTK)] = ()
    """Gives the epochs after which the next value of momentum_time_constants takes over."""

    unit_gain: Annotated[bool, MATHS, Only(optimiser=_CNTK)] = True
    """Multiplies the gradient by 1 - momentum, so that the momentum does not change the size of a
    steady step."""

    nesterov: Annotated[bool, MATHS, Only(optimiser=("momentum", *_CNTK_MOMENTUM))] = False
    """Uses Nesterov's form of momentum."""

    folded_momentum: Annotated[bool | None, MATHS, Only(optimiser=("momentum", *_RMSPROP))] = None
    """Folds the learning rate into the velocity, as Caffe and Keras do and PyTorch does not.
    Without it, RMSprop folds the rate and momentum does not."""

    variance_time_constant: Annotated[PositiveFloat, MATHS, Only(optimiser=_FSADAGRAD)] = 720_000.0
    """Sets the time constant, in samples, of the moving mean of squared gradients."""

    adam_betas: Annotated[
        tuple[Probability, ...],
        LISTED,
        Field(min_length=2, max_length=2),
        MATHS,
        Only(optimiser=_ADAM),
    ] = (0.9, 0.999)
    """Gives the two decay rates of the moving means of the gradient and of its square."""

    adam_epsilon: Annotated[PositiveFloat, MATHS, Only(optimiser=_ADAM)] = 1e-8
    """Sets the constant that is added to the root of the mean squared gradient."""

    adam_epsilon_place: Annotated[
        Literal["after_correction", "before_correction"], LOWER_CASE, MATHS, Only(optimiser=_ADAM)
    ] = "after_correction"
    """Says whether adam_epsilon is added after the bias correction, as in PyTorch, or before it, as
    in TensorFlow and Keras."""

    muon_steps: Annotated[int, Field(gt=0, le=32), MATHS, Only(optimiser=_MUON)] = 5
    """Sets the number of Newton-Schulz iterations."""

    muon_scaling: Annotated[
        Literal["aspect", "weight_norm"], LOWER_CASE, MATHS, Only(optimiser=_MUON)
    ] = "aspect"
    """Chooses between scaling the step by sqrt(max(1, outputs / inputs)), and rescaling the weight
    to the norm sqrt(outputs) before each step."""

    rmsprop_decay: Annotated[Probability | None, MATHS, Only(optimiser=_RMSPROP)] = None
    """Sets the decay rate of the moving mean of squared gradients. It overrides
    rmsprop_base_decay_exp."""

    rmsprop_base_decay_exp: Annotated[Exponent | None, MATHS, Only(optimiser=_RMSPROP)] = None
    """Sets RMSprop's decay rate by an exponent x, as 1 - global batch size * 2^x."""

    rmsprop_epsilon: Annotated[PositiveFloat, MATHS, Only(optimiser=_RMSPROP)] = 1e-3
    """Sets the constant that keeps the root of the mean squared gradient above 0."""

    rmsprop_epsilon_place: Annotated[
        Literal["inside_root", "outside_root"], LOWER_CASE, MATHS, Only(optimiser=_RMSPROP)
    ] = "inside_root"
    """Says whether rmsprop_epsilon is added inside the root, as in TensorFlow and Keras 3, or
    outside it, as in PyTorch and Keras 2."""

    rmsprop_start: Annotated[NonNegativeFloat, MATHS, Only(optimiser=_RMSPROP)] = 1.0
    """Sets the first value of the mean squared gradient: 1 in TensorFlow 1, and 0 in PyTorch and
    Keras."""

    lars_eeta: Annotated[PositiveFloat, MATHS, Only(optimiser=_LARS)] = 1e-3
    """Sets the trust coefficient, which scales each layer's ratio of weight norm to gradient
    norm."""

    lars_epsilon: Annotated[NonNegativeFloat, MATHS, Only(optimiser=_LARS)] = 0.0
    """Sets the constant that is added to the divisor of the trust ratio."""

    lars_weight_decay: Annotated[NonNegativeFloat, MATHS, Only(optimiser=_LARS)] = 0.0
    """Sets the weight decay within the LARS update. If it is 0, weight_decay is used there too, and
    so acts twice, as it does in Graphcore's trainer."""

    lars_skip_list: Annotated[Names, MATHS, Only(optimiser=_LARS)] = ("beta", "gamma", "bias")
    """Lists parts of names. A weight whose name contains one gets plain momentum, with no trust
    ratio."""

    lookahead_every: Annotated[Count | None, MATHS] = None
    """Switches lookahead on, and sets the number of updates after which the slow weights move and
    the fast ones restart from them. Checkpoints hold the slow weights."""

    lookahead_keep: Annotated[Proportion, MATHS] = 0.5
    """Sets the share of the slow weights that each of their moves keeps."""

    lookahead_power: Annotated[NonNegativeFloat, MATHS] = 0.0
    """Multiplies lookahead_keep by the share of the run that is done, to this power."""

    layer_decay: Annotated[float, Field(gt=0, le=1), MATHS] = 1.0
    """Multiplies the learning rate by this factor for each layer below the head, as BEiT does. The
    layers are the model's pieces that have a kernel, such as its blocks."""

    weight_groups: Annotated[WeightGroups, MATHS] = ()
    """Lists groups of weights, by name or role, that have their own update rule, rate, decay,
    schedule or time of freezing. A weight is in the first group that it fits."""

    variable_filter: Annotated[Names, MATHS] = ()
    """Lists parts of names. Only weights whose name contains one are trained, and the rest are
    frozen."""

    init_path: Annotated[str | None, MATHS] = None
    """Starts from the weights in this file, run folder or pretrained model: a ViT, a DINOv2 or
    one of timm's ResNets, on Hugging Face or in a folder."""
