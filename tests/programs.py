"""Calling a function as the package compiles it."""

import jax
import numpy as np

from bayes_m2tv.inference.compiled import compile_for


def run_compiled(function, *arguments):
    """The result of one call, as NumPy arrays."""
    return jax.tree.map(np.array, compile_for(function, *arguments)(*arguments))
