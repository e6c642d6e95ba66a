"""Finding columns and views by name or glob pattern."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from bayes_m2tv.data.spelling import fold_text, format_values, to_native


class Names:
    """A name matches exactly, or else by `fold_text` (ignoring case and extra whitespace) if that is unambiguous."""

    def __init__(self, names: Iterable[Hashable]) -> None:
        self.names = list(dict.fromkeys(names))
        self._exact = {name: name for name in self.names}
        self._folded: dict[str, list[Hashable]] = defaultdict(list)
        for name in self.names:
            self._folded[fold_text(name)].append(name)

    def __contains__(self, name: Any) -> bool:
        return isinstance(name, Hashable) and name in self._exact

    def find(self, name: Any, reserved: Collection[Hashable] = ()) -> Hashable | None:
        """The stored spelling of `name`, or None. `reserved` names belong to other columns and match only exactly."""
        if name in self:
            return self._exact[name]
        candidates = [other for other in self._folded.get(fold_text(name), ()) if other not in reserved]
        if len(candidates) > 1:
            raise ValueError(
                f"The name {name!r} is ambiguous: it matches {format_values(candidates)}. Use the exact name."
            )
        return candidates[0] if candidates else None

    def require_name(self, name: Any, option: str) -> Hashable:
        """The stored spelling of `name`, or a ValueError that names `option` and suggests the closest match."""
        matched_name = self.find(name)
        if matched_name is None:
            candidates = difflib.get_close_matches(str(name), [str(other) for other in self.names], n=1)
            hint = (
                f"Did you mean {candidates[0]!r}?"
                if candidates
                else f"The columns are {format_values(self.names, 10)}."
            )
            raise ValueError(f"{option}: {name!r} matches no column. {hint}")
        return matched_name

    def select(self, patterns: Any, option: str) -> list[Hashable]:
        """The columns that names, glob patterns or slices select, in order. Each must match at least one."""
        selected = []
        for pattern in self.normalize_patterns(patterns):
            selected += self.match_pattern(pattern) or [self.require_name(pattern, option)]
        return list(dict.fromkeys(selected))

    def match_pattern(self, pattern: Any) -> list[Hashable]:
        """The columns that one name, glob pattern or slice selects."""
        if isinstance(pattern, slice):
            if isinstance(pattern.start, str) or isinstance(pattern.stop, str):
                raise ValueError(f"{pattern} is not a slice of positions. List the columns, or use a glob pattern.")
            return self.names[pattern]
        matched_name = self.find(pattern)
        if matched_name is not None:
            return [matched_name]
        if not isinstance(pattern, str):
            return []
        exact = [name for name in self.names if fnmatchcase(str(name), pattern)]
        return exact or [name for name in self.names if fnmatchcase(fold_text(name), fold_text(pattern))]

    def normalize_patterns(self, option: Any) -> list:
        """An option's value as a list, whether it was None, one pattern or several."""
        if option is None:
            return []
        if not pd.api.types.is_list_like(option) or (isinstance(option, tuple) and option in self):
            return [option]
        if isinstance(option, set | frozenset):
            option = sorted(option, key=str)
        return [to_native(pattern) for pattern in option]
