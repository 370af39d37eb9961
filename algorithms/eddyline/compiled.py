"""The decorators that compile the hot loops with numba."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

from eddyline.kernel_cache import enable_cache

Function = TypeVar("Function", bound=Callable[..., Any])

# An array of records. Kernels read the fields as attributes, which a type checker cannot follow.
Records = NDArray[Any]
Record = Any


def _compile_and_cache(function: Function, **options: Any) -> Function:
    # Without the GIL, so that other threads can read, restore and serve metrics meanwhile.
    dispatcher = numba.njit(error_model="numpy", nogil=True, **options)(function)
    if not numba.config.DISABLE_JIT:
        enable_cache(dispatcher)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that allocates.

    A named tuple takes about 0.4 µs longer than a plain one to pass from Python. A kernel that is called
    for single rows therefore takes plain tuples, and rebuilds the named ones in its first line.
    """
    return _compile_and_cache(function)


def summing_kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and whose sums may be reordered so as to vectorise.

    Its last bits may then differ between processors, so it is not for CAE's decisions.
    """
    return _compile_and_cache(function, _nrt=False, fastmath={"reassoc", "contract"})


def step(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing.

    Leaving out reference counts and Python wrappers makes it quicker both to run and to compile.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
