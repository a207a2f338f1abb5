"""Many arrays as one argument of a kernel.

Numba would unpack each array at every call, which takes longer than a row does, and would compile code to do so for
every kernel. A bundle is laid out in memory once, as kernels hold such values, and they are given only its address.
So are they given each named tuple in it, or every helper would have a hundred arguments, and take long to compile.
"""

import hashlib
import struct
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

from flockcast.kernels import plain
from flockcast.kernels.compiler import Kernel
from flockcast.kernels.records import Record

_FORMATS = {types.int64: "q", types.float64: "d", types.boolean: "?"}
_TYPES: dict[tuple, types.Type] = {}


class Bundle:
    """Its fields are arrays, Python's numbers, and named tuples of those. A kernel reads them as attributes."""

    def __init__(self, **fields: object) -> None:
        self._fields: dict[str, _Field] = {}
        self.update(**fields)

    def update(self, **fields: object) -> None:
        """Bind any kernel again afterwards, since the types may have changed."""
        if plain.IS_ON:
            vars(self).update({name: plain.as_in_kernels(value) for name, value in fields.items()})
        before = [field.type for field in self._fields.values()]
        self._fields |= {name: _Field(value, _type(value), *_laid_out(value)) for name, value in fields.items()}
        layout = "".join(field.layout for field in self._fields.values())
        numbers = chain.from_iterable(field.numbers for field in self._fields.values())
        self._memory = np.frombuffer(struct.pack(layout, *numbers), np.uint8)
        self.address = self._memory.ctypes.data
        if before != [field.type for field in self._fields.values()]:
            self._numba_type_ = _BundleType({name: field.type for name, field in self._fields.items()})
            self._compiled: dict[Kernel, _Compiled] = {}

    def bound(self, kernel: Kernel) -> Callable[[], Any]:
        """The kernel's compiled code itself. Its dispatcher would look up the bundle's type in Python at each call."""
        if plain.IS_ON:
            return partial(kernel, self)
        if kernel not in self._compiled:
            self._compiled[kernel] = _Compiled.of(kernel, self._numba_type_)
        entry_point, code, returns = self._compiled[kernel]
        bound = Bound(entry_point, self)
        bound.code, bound.argument, bound.returns = code, self.address, returns
        return bound

    def __reduce__(self) -> NoReturn:
        raise TypeError("a bundle holds addresses, so it cannot be copied")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Record: ...


class Bound(partial):
    """A kernel with its bundle. Python may call it, and compiled code may call it by these addresses."""

    code: int
    argument: int
    returns: types.Type


class _Compiled(NamedTuple):
    entry_point: Callable  # for Python
    code: int
    returns: types.Type

    @classmethod
    def of(cls, kernel: Kernel, argument: types.Type) -> Self:
        entry_point, result = kernel.compile((argument,)), kernel.overloads[argument,]
        code = result.library.get_pointer_to_function(result.fndesc.mangled_name)
        return cls(entry_point, code, result.signature.return_type)


class _Field(NamedTuple):
    value: object  # so that its arrays live as long as their addresses are in use
    type: types.Type
    layout: str  # a format of `struct`
    numbers: list


def _laid_out(value: object) -> tuple[str, list]:
    """An array has no owner here, as the bundle is that."""
    if isinstance(value, np.ndarray):
        words = [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
        return "q" * len(words), words
    if not isinstance(value, tuple):
        return _FORMATS[_type(value)], [value]
    parts = list(map(_laid_out, value))
    layout = "".join(own for own, _ in parts)
    alignment = "0q" if layout.strip("?") else ""  # as C pads a structure
    return alignment + layout + alignment, [number for _, numbers in parts for number in numbers]


def _type(value: object) -> types.Type:
    """`numba.typeof` takes milliseconds over arrays of records."""
    if (kind := _kind(value)) not in _TYPES:
        parts = value._asdict().items() if hasattr(value, "_asdict") else None
        _TYPES[kind] = _BundleType({name: _type(part) for name, part in parts}) if parts else numba.typeof(value)
    return _TYPES[kind]


def _kind(value: object) -> tuple:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.c_contiguous, value.flags.f_contiguous, value.flags.writeable
    return (type(value), *map(_kind, value)) if isinstance(value, tuple) else (type(value),)


class _BundleType(types.Type):
    def __init__(self, fields: dict[str, types.Type]) -> None:
        self.fields = fields
        super().__init__(f"Bundle_{hashlib.sha256(repr(fields).encode()).hexdigest()[:16]}")

    @property
    def key(self) -> tuple:
        return tuple(self.fields.items())


register_model(_BundleType)(models.OpaqueModel)


@unbox(_BundleType)
def _unbox(bundle_type: _BundleType, bundle: object, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(bundle, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _BundleType

    def generic_resolve(self, bundle_type: _BundleType, name: str) -> types.Type | None:
        return bundle_type.fields.get(name)


@lower_getattr_generic(_BundleType)
def _load_field(context: Any, builder: Any, bundle_type: _BundleType, pointer: object, name: str) -> object:
    place = [context.get_constant(types.int32, index) for index in (0, list(bundle_type.fields).index(name))]
    field = builder.gep(builder.bitcast(pointer, _in_memory(context, bundle_type).as_pointer()), place)
    if isinstance(bundle_type.fields[name], _BundleType):
        return builder.bitcast(field, context.get_value_type(bundle_type))
    value = builder.load(field)
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so that it may be hoisted out of a loop
    return value


def _in_memory(context: Any, numba_type: types.Type) -> ir.Type:
    if isinstance(numba_type, _BundleType):
        return ir.LiteralStructType([_in_memory(context, part) for part in numba_type.fields.values()])
    return context.get_value_type(numba_type)
