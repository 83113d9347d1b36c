"""The dict that `ParameterIndex.metadata` gives."""

from collections.abc import MutableMapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._hotshoe import ParameterIndex


class Metadata(dict[str, Any]):
    """An index's metadata when it was asked for. Setting or deleting a key changes the index too."""

    def __init__(self, index: "ParameterIndex", values: dict[str, Any]) -> None:
        super().__init__(values)
        self._index = index

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, self._index._set_metadata(key, value))

    def __delitem__(self, key: str) -> None:
        super().__delitem__(key)
        self._index._remove_metadata(key)

    def __reduce__(self) -> tuple[Any, ...]:
        # Copies and pickles are plain dicts, cut loose from the index.
        return dict, (dict(self),)

    if not TYPE_CHECKING:
        # dict's own methods would bypass the two above.
        update = MutableMapping.update
        clear = MutableMapping.clear

        def setdefault(self, key, default=None, /):
            if key not in self:
                self[key] = default
            return self[key]

        def pop(self, key, /, *default):
            if key in self:
                self._index._remove_metadata(key)
            return super().pop(key, *default)

        def popitem(self):
            key, value = super().popitem()
            self._index._remove_metadata(key)
            return key, value

        def __ior__(self, other):
            self.update(other)
            return self
