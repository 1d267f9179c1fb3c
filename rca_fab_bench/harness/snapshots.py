"""A method as it stands before it runs. Every seed starts from a copy of that, so none can feed on another."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from rca_fab_bench.errors import MethodError
from rca_fab_bench.federation import pooling
from rca_fab_bench.federation.own_code import OwnCode
from rca_fab_bench.federation.parcels import pack
from rca_fab_bench.federation.roster import Roster
from rca_fab_bench.generator.splits import Split
from rca_fab_bench.guard import is_data_file
from rca_fab_bench.harness.methods import Method
from rca_fab_bench.tasks.task import Task, TestSet


@dataclass
class Notes:
    """What one seed's server added to the lists and dicts of the caller's that it names, as (container, additions)."""

    additions: list[tuple[Any, Any]] = field(default_factory=list)

    def hand_back(self) -> None:
        for container, added in self.additions:
            (container.extend if isinstance(container, list) else container.update)(added)


class Snapshot:
    """The method's function and parameters, and all that they reach."""

    def __init__(self, method: Method, params: Mapping[str, Any]) -> None:
        self._function, self._code = method.function, OwnCode(method.home)
        self._code.named = list(params.values())
        pack(None, [method.function], self._code, lenient=True)
        self._logs = list(
            {
                id(each): each for each in self._code.named if type(each) is list or isinstance(each, dict)
            }.values()
        )
        self._code.named = None
        self._parcel = pack(
            None, [method.function, dict(params), *self._logs], self._code, lenient=True, sending=True
        )

    def copy(self, notes: Notes | None) -> Callable[..., Any]:
        """The method with its parameters. The copy is made when it is called, and is gone when it returns."""

        @functools.wraps(self._function, updated=())
        def method(fed: Any) -> Any:
            _, function, params, *logs = self._parcel.unpack()
            before = [log.copy() for log in logs]
            model = function(fed, **params)
            for original, old, new in zip(self._logs, before, logs, strict=True) if notes else ():
                added = new[len(old) :] if isinstance(new, list) else _new_items(old, new)
                notes.additions.append((original, added))  # type: ignore[union-attr]
            return model

        return method

    def as_the_callers(self, model: Any, code: OwnCode) -> Any:
        """A run's model with the caller's own classes in place of the sites' and the server's copies of them."""
        for each in (code, self._code):
            model = pack(None, [model], each, lenient=True, replying=True).unpack()[1]
        return model

    def refuse_records(self, roster: Roster, test_texts: list[str]) -> None:
        """A script or a notebook may have loaded the records before the method was run."""
        parcel, classes = self._parcel, len(roster.facts.label_names)
        loaded = any(
            each in (Task, TestSet, Split)
            if inspect.isclass(each)
            else isinstance(each, str) and is_data_file(each)
            for each in parcel.shared()
        )
        if loaded or (
            parcel.lasting
            and (
                any(pooling.quotes(parcel, texts) for texts in (roster.texts, test_texts))
                or pooling.holds_rows(parcel, roster.x, classes)
            )
        ):
            raise MethodError(
                "the method holds records in a global, a closure or a parameter. "
                "It must learn of them through calls to `fed` alone"
            )


def _new_items(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in new.items() if key not in old or old[key] is not value}
