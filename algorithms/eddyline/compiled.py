"""How the hot loops are compiled.

Numba's cache misses an edit to a step that a kernel in another file calls: delete `__pycache__` after one.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# An array of records. Kernels read the fields as attributes, which a type checker cannot follow.
Records = NDArray[Any]
Record = Any

# Without the GIL, so that other threads can read, restore and serve metrics meanwhile.
_KERNEL: dict[str, Any] = {"cache": True, "error_model": "numpy", "nogil": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, or that allocates."""
    return cast(Function, numba.njit(**_KERNEL)(function))


def summing_kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and whose sums may be reordered so as to vectorise.

    Its last bits may then differ between processors, so it is not for CAE's decisions.
    """
    return cast(Function, numba.njit(**_KERNEL, _nrt=False, fastmath={"reassoc", "contract"})(function))


def step(function: Function) -> Function:
    """Compile a function that only kernels call and that allocates nothing.

    Leaving out reference counts and Python wrappers makes it quicker both to run and to compile.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(error_model="numpy", **options)(function))
