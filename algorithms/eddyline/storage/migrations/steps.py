"""Applying migrations, one format at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from eddyline.storage.container import FORMAT_VERSION, Tree, unpack
from eddyline.storage.errors import loading


@dataclass(frozen=True)
class Migrations:
    """The history of one kind of stored thing, such as a monitor.

    `steps[n]` returns the format n + 1 form of a format n tree, and leaves its argument unchanged. A format
    that did not change this kind needs no step. A step uses none of the model's code or constants, since
    those will change and the old format will not. Its input is untrusted, and its output is checked on
    loading.

    `parts` gives the keys that hold other kinds. They move to format n + 1 before `steps[n]` sees them.
    """

    steps: Mapping[int, Callable[[Tree], Tree]] = field(default_factory=dict)
    parts: Mapping[str, "Migrations"] = field(default_factory=dict)

    def unpack(self, data: bytes) -> Tree:
        """The tree in a snapshot of any format so far, in the current one."""
        version, tree = unpack(data)
        return self.upgrade(tree, version)

    def upgrade(self, tree: Tree, version: int, target: int = FORMAT_VERSION) -> Tree:
        for old in range(version, target):
            with loading():
                for key, part in self.parts.items():
                    if tree.get(key) is not None:
                        tree = {**tree, key: part.upgrade(tree[key], old, old + 1)}
                if old in self.steps:
                    tree = self.steps[old](tree)
        return tree


def renamed(tree: Tree, /, **new_keys: str) -> Tree:
    """A shallow copy in which each given key has its new name."""
    return {new_keys.get(key, key): value for key, value in tree.items()}
