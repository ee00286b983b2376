"""Lends a call's arguments to compiled code.

Numba's dispatcher works out every argument's type at every call, which takes longer than a small
batch's arithmetic. Here, code that was compiled for earlier arguments checks that the new ones are
alike, and answers NotImplemented if they are not.

It sees arrays that own no memory, like those of `numba.carray`, since the caller keeps them alive.
Counting references would take an atomic operation for each array at each call of a part.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, register_model, unbox

_POINTER, _INT, _SIZES = cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t.as_pointer()
_OBJECT_HEAD = ir.ArrayType(cgutils.int8_t, object.__basicsize__)
# NumPy's PyArrayObject_fields. Every compiled extension reads it, so it cannot change.
_ARRAY = ir.LiteralStructType([_OBJECT_HEAD, _POINTER, _INT, _SIZES, _SIZES, *[_POINTER] * 2, _INT])
_C_ORDER, _FORTRAN_ORDER, _WRITEABLE = 0x1, 0x2, 0x400  # its flags
_EQUALITY = _INT(2)  # Python's Py_EQ


class Loan(types.Type):
    """The type of a pair: some arguments, and the `likeness` of those that were compiled for."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.members = numba.typeof(arguments)
        super().__init__(f"Loan({self.members})")

    @property
    def key(self) -> Any:
        return self.members


def likeness(argument: object) -> Iterator[object]:
    """Yields the class of each thing in the argument, and the dtype of each array."""
    yield type(argument)
    if isinstance(argument, tuple):
        for member in argument:
            yield from likeness(member)
    elif isinstance(argument, np.ndarray):
        yield argument.dtype
    elif not isinstance(argument, int | float | np.number | np.bool_):
        raise TypeError(f"a kernel takes arrays, numbers and tuples of them, not {type(argument)}")


@intrinsic
def borrowed(typing_context: Any, loan: Any) -> Any:
    """Returns the loan's arguments."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _without_owners(context, builder, loan.members, values[0])

    return loan.members(loan), generate


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """Says inside the kernel that they have none, which lets the compiler drop the counting."""
    if isinstance(kind, types.Array):
        array = cgutils.create_struct_proxy(kind)(context, builder, value=value)
        array.meminfo = array.meminfo.type(None)
        return array._getvalue()  # public, as in Numba's guide to extensions
    for place, member in _members(kind):
        item = _without_owners(context, builder, member, builder.extract_value(value, place))
        value = builder.insert_value(value, item, place)
    return value


def _members(kind: Any) -> list[tuple[int, Any]]:
    return list(enumerate(getattr(kind, "types", ())))


class _Unboxing:
    """Writes the code that checks the arguments, in the order of `likeness`, and reads them."""

    def __init__(self, unboxer: Any, expected: Any) -> None:
        self._unboxer, self._builder, self._python = unboxer, unboxer.builder, unboxer.pyapi
        self._expected = (self._python.tuple_getitem(expected, at) for at in itertools.count())

    def read(self, kind: Any, given: Any) -> Any:
        self._require_alike(self._python.get_type(given))
        if isinstance(kind, types.Array):
            return self._read_array(kind, given)
        if not isinstance(kind, types.BaseTuple):
            return self._unboxer.unbox(kind, given).value
        self._require(self._python.tuple_size(given), len(_members(kind)))
        items = [
            self.read(own, self._python.tuple_getitem(given, at)) for at, own in _members(kind)
        ]
        return self._unboxer.context.make_tuple(self._builder, kind, items)

    def _read_array(self, kind: Any, given: Any) -> Any:
        context, builder = self._unboxer.context, self._builder
        header = builder.load(builder.bitcast(given, _ARRAY.as_pointer()))
        _, data, axes, shape, strides, _, dtype, flags = cgutils.unpack_tuple(builder, header)
        order = {"C": _C_ORDER, "F": _FORTRAN_ORDER, "A": 0}[kind.layout]
        watched = builder.and_(flags, _INT(_C_ORDER | order | _WRITEABLE))
        self._require(watched, order | _WRITEABLE * kind.mutable)
        self._require(axes, kind.ndim)
        self._require_alike(dtype)
        array = context.make_array(kind)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=[builder.load(cgutils.gep(builder, shape, at)) for at in range(kind.ndim)],
            strides=[builder.load(cgutils.gep(builder, strides, at)) for at in range(kind.ndim)],
            itemsize=context.get_abi_sizeof(context.get_data_type(kind.dtype)),
            meminfo=None,
        )
        return array._getvalue()

    def _require_alike(self, found: Any) -> None:
        kind = ir.FunctionType(_INT, [_POINTER, _POINTER, _INT])
        compare = cgutils.get_or_insert_function(
            self._builder.module, kind, "PyObject_RichCompareBool"
        )
        self._require(self._builder.call(compare, [found, next(self._expected), _EQUALITY]), 1)

    def _require(self, found: Any, wanted: int) -> None:
        differs = self._builder.icmp_signed("!=", found, found.type(wanted))
        with cgutils.if_unlikely(self._builder, differs):
            refusal = self._python.get_c_object("_Py_NotImplementedStruct")
            self._python.incref(refusal)
            self._builder.ret(refusal)


def _unbox(loan: Loan, pair: Any, unboxer: Any) -> Any:
    given, expected = (unboxer.pyapi.tuple_getitem(pair, place) for place in range(2))
    arguments = _Unboxing(unboxer, expected).read(loan.members, given)
    return NativeValue(arguments, is_error=unboxer.pyapi.c_api_error())


register_model(Loan)(lambda models, loan: models[loan.members])
unbox(Loan)(_unbox)
