"""The one walker of Python values. It takes a value apart into a parcel, which can be copied, sized and digested.

It follows pickle's protocol, but keeps arrays aside, so that they can be averaged and batched, and takes a method's
own code along by value, so that a copy shares nothing with the original but installed libraries.
"""

import enum
import functools
import hashlib
import itertools
import operator
import sys
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np
import torch
from torch import Tensor, nn

from rca_fab_bench.errors import MethodError
from rca_fab_bench.features.registry import Featurizer
from rca_fab_bench.federation import arrays
from rca_fab_bench.federation.own_code import OwnCode, Recipe, Variables, is_library, parts_of
from rca_fab_bench.federation.roster import Facts
from rca_fab_bench.privacy.clipping import Outer

# A variable with no more bytes of numbers and text than this is a setting, which belongs to the protocol.
SETTING_BYTES = 256
# Marks a plain number that a network keeps as an attribute, such as a count of its steps.
NOTE = "note"

# Where a value lies: in nothing but containers, in an object, in an `nn.Module`, or in what code reaches.
_PLAIN, _OBJECT, _NETWORK, _CODE = range(4)
_NUMBERS = {type(None), bool, int, float, complex}
_ATOMS = {*_NUMBERS, str, bytes}
_SEQUENCES = {tuple, list, set, frozenset}
_IMMUTABLE = (enum.Enum, torch.dtype, torch.device, np.dtype, Facts, Featurizer)
_OWN_KINDS = (FunctionType, type, ModuleType, CellType)
_REDUCERS: Any = cloudpickle.Pickler.dispatch_table


@dataclass(slots=True, eq=False)
class Parcel:
    """`form` is all but the numbers in `arrays`, as a flat list of tokens.

    `size` counts the bytes that cross every time. `lasting` lists as (digest, bytes) what crosses only if the
    receiver lacks it: a network's frozen tensors and buffers, and all that code reaches. `digests` has those of
    the lasting arrays, by position, and `networks` the modules that were packed.
    """

    form: list[tuple[Any, ...]] = field(default_factory=list)
    arrays: list[Any] = field(default_factory=list)
    size: int = 0
    lasting: list[tuple[Hashable, int]] = field(default_factory=list)
    digests: dict[int, int] = field(default_factory=dict)
    networks: list[nn.Module] = field(default_factory=list)

    def unpack(self, contents: Iterable[Any] | None = None, under_vmap: bool = False) -> list[Any]:
        """A copy of the value and of each variable, with `contents` in place of copies of the arrays."""
        given = map(arrays.copy, self.arrays) if contents is None else contents
        builder = _Builder(enumerate(self.form), iter(given), under_vmap)
        return list(map(builder.build, builder.tokens))

    def shared(self) -> Iterator[Any]:
        """The numbers, strings and library objects in it."""
        return (token[2] for token in self.form if token[0] == "shared")


def pack(value: Any, variables: Iterable[Any] = (), code: OwnCode | None = None, **rules: Any) -> Parcel:
    """`value` as a message, and then `variables` as things that code reaches. See `_Packer` for the `rules`."""
    packer = _Packer(code or OwnCode(), **rules)
    try:
        packer.walk(value, _PLAIN)
        packer.parcel.size += _size(packer.atoms)
        packer.seen_data = {}
        for variable in variables:
            if packer.calling and type(variable) is FunctionType:
                packer.callee(variable)
            else:
                packer.variable(variable, _CODE)
    except RecursionError:
        raise MethodError("a value is nested too deeply, or in itself, to be copied") from None
    return packer.parcel


def fingerprint(value: Any, code: OwnCode | None = None) -> str:
    """A digest that is equal for equal values in every process. Libraries count by name and version."""
    parcel = pack(None, [value], code, lenient=True, sort_keys=True)
    text = ascii(_named((*parcel.form, *parcel.digests.values())))
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(slots=True)
class _Packer:
    """`averaged` makes numbers arrays, for a mean. `lenient` shares what cannot be copied, such as an open file.

    `sending` is for the server's calls, and `replying` for the sites' messages. With `calling`, the variables are
    one function and then settings.
    """

    code: OwnCode
    averaged: bool = False
    lenient: bool = False
    sort_keys: bool = False
    sending: bool = False
    calling: bool = False
    replying: bool = False
    parcel: Parcel = field(default_factory=Parcel)
    atoms: list[Any] = field(default_factory=list)
    namespaces: dict[int, ModuleType] = field(default_factory=dict)
    # By id: a value's place in the form, and the value, which keeps that id from being reused.
    seen_data: dict[int, tuple[int, Any]] = field(default_factory=dict)
    seen_code: dict[int, tuple[int, Any]] = field(default_factory=dict)

    def walk(self, value: Any, zone: int) -> None:
        kind, form = type(value), self.parcel.form
        if kind in _ATOMS:
            self._atom(value, zone)
        elif zone and (seen := self.seen_code.get(address := id(value)) or self.seen_data.get(address)):
            form.append(("seen", seen[0]))
        elif kind in _SEQUENCES:
            self._emit(("sequence", kind, len(value)), value, zone if kind in (list, set) else _PLAIN)
            for item in value if kind in (tuple, list) else sorted(value, key=repr):
                self.walk(item, zone)
        elif kind is Variables:
            form.append(("variables", tuple(value)))
            for item in value.values():
                self.variable(item, zone)
        elif kind is dict or (kind is OrderedDict and not vars(value)):
            self._emit(("dict", kind, len(value)), value, zone)
            if value:
                self._items(value.items(), zone)
        elif kind is Tensor:
            self._array(value, zone)
        elif kind is CodeType or self.code.is_shared(value) or isinstance(value, _IMMUTABLE):
            form.append(("shared", kind, value))
        elif isinstance(value, _OWN_KINDS):
            self._own(value)
        elif isinstance(value, np.generic):
            self._atom(value, zone)
        else:
            (self._array if arrays.is_array(value) else self._object)(value, zone)

    def variable(self, value: Any, zone: int) -> None:
        if type(value) in _NUMBERS:
            return self.parcel.form.append(("shared", NOTE if zone == _NETWORK else type(value), value))
        outer, self.atoms = self.atoms, []
        self.walk(value, zone)
        if self.atoms and (size := _size(self.atoms)) > SETTING_BYTES:
            self.parcel.lasting.append((hash(tuple(self.atoms)), size))
        self.atoms = outer

    def callee(self, function: FunctionType) -> None:
        """Most reach nothing that can change in place. While they reach the same things, the last form will do."""
        form, start = self.parcel.form, len(self.parcel.form)
        if self.seen_code or (parts := parts_of(function)) is None:
            return self.variable(function, _CODE)
        known, tokens = self.code.callees.get(function.__code__, ([], []))
        if len(known) == len(parts) and all(map(operator.is_, known, parts)):
            return form.extend(tokens)
        self.variable(function, _CODE)
        fixed = all(type(each) in _ATOMS or self.code.is_shared(each) for each in parts[1:])
        if fixed and not self.parcel.lasting and not self.code.is_shared(function):
            self.code.callees[function.__code__] = parts, form[start:]

    def _emit(self, token: tuple[Any, ...], value: Any, zone: int) -> None:
        if zone:
            self._remember(len(self.parcel.form), value, zone)
        self.parcel.form.append(token)

    def _remember(self, place: int, value: Any, zone: int) -> None:
        (self.seen_code if zone == _CODE else self.seen_data)[id(value)] = place, value

    def _atom(self, value: Any, zone: int) -> None:
        if self.averaged and not zone and value is not None:
            if isinstance(value, str | bytes):
                raise MethodError(f"a mean needs numbers, arrays or modules, not {type(value).__name__}")
            return self._array(
                np.array(value) if hasattr(value, "dtype") else torch.tensor(float(value)), zone
            )
        self.parcel.form.append(("shared", type(value), value))
        self.atoms.append(value)

    def _items(self, items: Iterable[tuple[Any, Any]], zone: int) -> None:
        for key, item in sorted(items, key=lambda pair: repr(pair[0])) if self.sort_keys else items:
            # A key that names an array or another part is form. Beside a number, as in a vocabulary, it is data.
            count = len(self.atoms)
            self.walk(key, zone or _OBJECT)
            if self.averaged or type(item) not in _ATOMS:
                del self.atoms[count:]
            self.walk(item, zone)

    def _array(self, array: Any, zone: int) -> None:
        parcel = self.parcel
        if isinstance(array, Outer):
            if not all(isinstance(factor, Tensor) and factor.ndim == 1 for factor in array):
                raise MethodError("Outer takes two one-dimensional tensors")
            if not self.averaged:
                array = torch.outer(array.left.to_dense(), array.right.to_dense())
        # Under vmap no tensor is a Parameter, so `_Builder` leaves a note on those that were.
        trains = array.requires_grad if isinstance(array, nn.Parameter) else getattr(array, "trains", None)
        watched = zone == _CODE and isinstance(array, Tensor) and array.requires_grad and array.is_leaf
        inside = (array.dtype, trains, watched) if zone else None
        self._emit(("array", getattr(array, "layout", type(array)), array.shape, inside), array, zone)
        if zone == _CODE or (zone == _NETWORK and not trains):
            digest = parcel.digests[len(parcel.arrays)] = arrays.digest(array)
            parcel.lasting.append((digest, arrays.size(array)))
        else:
            parcel.size += arrays.size(array)
        parcel.arrays.append(array)

    def _own(self, value: Any) -> None:
        if seen := self.seen_code.get(id(value)):
            self.parcel.form.append(("seen", seen[0]))
        elif self.replying and isinstance(value, type) and (original := self.code.original(value)):
            self.parcel.form.append(("shared", type, original))
        else:
            count = len(self.atoms)
            self._follow(self.code.recipe(value, self.namespaces, self.sending), value, _CODE)
            del self.atoms[count:]  # Code is free, and its variables have been counted.

    def _object(self, value: Any, zone: int) -> None:
        if not zone:
            self.seen_data = {}  # Each item of a message is a copy of its own, even if two were one object.
        if isinstance(value, nn.Module):
            self.parcel.networks.append(value)
            recipe = _new, (type(value),), Variables(vars(value)), None, None, _set_state
            return self._follow(recipe, value, max(zone, _NETWORK))
        container = isinstance(value, tuple | list | dict)
        if self.averaged and not zone and not container:
            raise MethodError(f"a mean needs numbers, arrays or modules, not {type(value).__name__}")
        try:
            reduced = _reduce(value)
        except Exception as error:
            if not self.lenient:
                raise MethodError(
                    f"a {type(value).__name__} would pass between parties, but cannot be copied ({error}). "
                    "Make it inside the client function, or keep it out of what that function uses"
                ) from None
            reduced = ""
        if isinstance(reduced, str):
            self.parcel.form.append(("shared", type(value), value))
        else:
            self._follow(reduced, value, zone if container else zone or _OBJECT)

    def _follow(self, recipe: Recipe, value: Any, zone: int) -> None:
        make, arguments, state, items, pairs, setter = recipe + (None,) * (6 - len(recipe))
        items, pairs = list(items or ()), list(pairs or ())
        place = len(self.parcel.form)
        self.parcel.form.append(("object", len(arguments), len(items), len(pairs), setter))
        self.walk(make, zone or _OBJECT)
        for argument in arguments:
            self.walk(argument, zone)
        if zone:
            self._remember(place, value, zone)
        for item in items:
            self.walk(item, zone)
        if pairs:
            self._items(pairs, zone)
        # The notes on a container, such as a state_dict's versions, are no part of its content.
        (self.walk if zone else self.variable)(state, zone or _OBJECT)


@dataclass(slots=True)
class _Builder:
    tokens: Iterator[tuple[int, tuple[Any, ...]]]
    contents: Iterator[Any]
    under_vmap: bool
    made: dict[int, Any] = field(default_factory=dict)

    def take(self, count: int) -> Iterator[Any]:
        return map(self.build, itertools.islice(self.tokens, count))

    def build(self, numbered: tuple[int, tuple[Any, ...]]) -> Any:
        place, token = numbered
        value: Any
        match token:
            case "shared", _, value:
                return value
            case "array", _, _, inside:
                value = self.made[place] = self._array(*inside) if inside else next(self.contents)
            case "seen", earlier:
                return self.made[earlier]
            case "sequence", kind, count:
                if kind is list:  # It may hold itself.
                    value = self.made[place] = []
                    value.extend(self.take(count))
                else:
                    value = self.made[place] = kind(self.take(count))
            case "variables", names:
                return dict(zip(names, self.take(len(names)), strict=True))
            case "dict", kind, count:
                value = self.made[place] = kind()
                if count:
                    value.update(zip(*[self.take(2 * count)] * 2, strict=True))
            case "object", count, items, pairs, setter:
                make, *arguments = self.take(1 + count)
                value = self.made[place] = make(*arguments)
                for item in self.take(items):
                    value.append(item)
                for key, item in zip(*[self.take(2 * pairs)] * 2, strict=True):
                    value[key] = item
                if (state := self.build(next(self.tokens))) is not None:
                    (setter or getattr(type(value), "__setstate__", _set_state))(value, state)
        return value

    def _array(self, dtype: Any, trains: bool | None, watched: bool) -> Any:
        array = next(self.contents)
        if array.dtype != dtype and isinstance(array, Tensor):  # A mean is taken in floats.
            array = (array if dtype.is_floating_point else array.round()).to(dtype)
        if trains is None:
            return array.requires_grad_() if watched else array
        if not self.under_vmap:
            return nn.Parameter(array, trains)
        array.trains = trains
        return array


def _reduce(value: Any) -> Recipe | str:
    if isinstance(value, weakref.ref):
        return (weakref.ref, (value(),)) if value() is not None else ""
    if hasattr(type(value), "cache_info"):  # The copy of a cached function starts empty.
        return _cached, (value.__wrapped__, value.cache_info().maxsize)
    if type(value) is functools.cached_property:  # In Python 3.11 it holds a lock.
        return type(value), (value.func,), {"attrname": value.attrname}
    if isinstance(value, torch.optim.Optimizer):  # Its pickle drops what a subclass or a scheduler has added.
        return _new, (type(value),), vars(value), None, None, _set_state
    reducer = _REDUCERS.get(type(value))
    return reducer(value) if reducer else value.__reduce_ex__(4)


def _new(cls: type) -> Any:
    return object.__new__(cls)


def _cached(function: Any, most: int | None) -> Any:
    return functools.lru_cache(most)(function)


def _set_state(value: Any, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(value).update(attributes)
    for name, item in slots.items():
        object.__setattr__(value, name, item)


def _size(atoms: Sequence[Any]) -> int:
    size = 0
    for atom in atoms:
        if isinstance(atom, str | bytes):
            size += len(atom.encode(errors="replace") if isinstance(atom, str) else atom)
        elif atom is not None:
            size += getattr(atom, "nbytes", arrays.NUMBER_BYTES)
    return size


def _named(item: Any) -> Any:
    """A token without addresses, paths and line numbers, which differ between processes."""
    if isinstance(item, CodeType):
        item = item.co_code, item.co_consts, item.co_names, item.co_varnames, item.co_exceptiontable
    if isinstance(item, tuple | frozenset):
        return list(map(_named, item)) if isinstance(item, tuple) else sorted(map(repr, item))
    if type(item) in _ATOMS or isinstance(item, (*_IMMUTABLE, np.generic, torch.layout)):
        return item
    module = item.__name__ if isinstance(item, ModuleType) else getattr(item, "__module__", None)
    package = getattr(sys.modules.get(str(module).partition(".")[0]), "__dict__", {})
    library = (module, str(package.get("__version__"))) if is_library(str(module)) else ()
    return getattr(item, "__qualname__", type(item).__name__), *library
