"""The steps that a recipe can list between a stored image and the model.

A step is a function of one float32 image, of shape (rows, columns, channels). It takes those of
these values that it has parameters for, and its other parameters are the recipe's to give:

    image       The result of the step before.
    key         A seed for TensorFlow's stateless random ops, new for each step and each sample.
    image_key   The same for one image in every epoch.
    epoch       The number of the epoch, from 0.
    statistics  The training set's `mean` and `deviation` for each channel, and its `mean_image`
                and `deviation_image`.

Our own steps also take a whole batch, unless the registry says otherwise. Then `image` and `epoch`
have a first axis of samples, and each key is replaced by the numbers that `uniform` draws from it.
"""
