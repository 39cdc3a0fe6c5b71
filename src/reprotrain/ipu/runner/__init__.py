"""The program that runs in the Poplar SDK's interpreter: Python 3.8 and TensorFlow 2.6.

It is copied out of the package, and imports only TensorFlow, NumPy and its own modules.
"""
