"""Decodes a pickle into inert data. Nothing that it names is imported or called.

A `pickle.Unpickler` with its own `find_class` would be safe from running code, but not from a
few bytes that ask for a memo of gigabytes, or for the hash of a tuple nested a million deep.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any, AnyStr, NamedTuple

from registry.base import limits
from registry.errors import FormatError
from registry.formats.models.source import Budget


class Global(NamedTuple):
    """A class or a function, by its dotted name."""

    name: str


class Instance:
    """What would have come of calling `kind`."""

    __slots__ = ("args", "entries", "items", "kind", "state")

    def __init__(self, kind: str, args: tuple[Any, ...] = ()) -> None:
        self.kind = kind
        self.args = args
        self.state: Any = None
        self.entries: dict[Any, Any] | None = None  # if it is a mapping
        self.items: list[Any] | None = None  # if it is a list


class Ordered(dict[Any, Any]):
    """An OrderedDict. Those from `Module.state_dict` have a `_metadata` attribute."""

    __slots__ = ("state",)


class CutOff(FormatError):
    """The data ends before the pickle does."""


Builders = Mapping[str, Callable[[tuple[Any, ...]], Any]]

_U2, _U4, _U8, _I4 = (struct.Struct(code) for code in ("<H", "<I", "<Q", "<i"))
_U1, _F8 = struct.Struct("B"), struct.Struct(">d")
_NUMBERS = {ord("M"): _U2, ord("J"): _I4, ord("G"): _F8}
_CONSTANTS = {ord("N"): None, 0x88: True, 0x89: False}
_LONGEST_INTEGER = 64  # bytes; random generators keep 16
_LONGEST_KEY = 4096
_SEQUENCES = frozenset(
    f"{module}.{name}"
    for module in ("builtins", "__builtin__")
    for name in ("set", "frozenset", "list", "tuple")
) | {"torch.Size"}


def _text(data: bytes) -> str:
    return data.decode("utf-8", "replace")


def _escaped_text(data: bytes) -> str:
    """Decode escaped text, replacing half surrogate pairs, which could not be stored."""
    return _text(data.decode("raw-unicode-escape").encode("utf-8", "replace"))


def _old_text(data: bytes) -> str:
    """Decode a Python 2 string as Latin-1, which keeps it recoverable if it was bytes."""
    return data.decode("latin-1")


def _integer(data: bytes) -> int | None:
    """Decode a little-endian signed integer, or return None if it is too long."""
    return int.from_bytes(data, "little", signed=True) if len(data) <= _LONGEST_INTEGER else None


_COUNTED: dict[int, tuple[struct.Struct, Callable[[bytes], Any]]] = {
    0x8C: (_U1, _text),
    0x8D: (_U8, _text),
    ord("U"): (_U1, _old_text),
    ord("T"): (_U4, _old_text),
    ord("C"): (_U1, bytes),
    ord("B"): (_U4, bytes),
    0x8E: (_U8, bytes),
    0x96: (_U8, bytes),
    0x8A: (_U1, _integer),
    0x8B: (_U4, _integer),
}
_LINES: dict[int, Callable[[bytes], Any]] = {
    ord("I"): lambda line: line == b"01" if line in (b"00", b"01") else int(line),
    ord("L"): lambda line: int(line.removesuffix(b"L")),
    ord("F"): float,
    ord("V"): _escaped_text,
    ord("S"): lambda line: _old_text(line[1:-1]),
}


def work_budget(steps: int | None = None) -> Budget:
    """Make the budget that limits how much work one file's pickles may take."""
    steps = steps or limits.PICKLE_STEPS
    return Budget(steps, f"the pickle takes more than {steps:,} steps to read")


class Decoder:
    """Decodes pickles. `builders` stand in for functions, and `persistent` resolves ids."""

    def __init__(
        self, builders: Builders, persistent: Callable[[Any], Any], budget: Budget
    ) -> None:
        self._builders = builders
        self._persistent = persistent
        self._budget = budget

    def load(self, data: bytes, at: int = 0) -> tuple[Any, int]:
        """Decode the pickle that starts at `at`, and return its value and where it ends."""
        stack: list[Any] = []
        marks: list[int] = []
        memo: dict[int, Any] = {}
        push, pop, read_u4 = stack.append, stack.pop, _U4.unpack_from
        try:
            # The instructions that describe tensors come first, by frequency.
            for step in range(self._budget.left):
                op = data[at]
                at += 1
                if op == 0x72:  # LONG_BINPUT
                    memo[read_u4(data, at)[0]] = stack[-1]
                    at += 4
                elif op == 0x68:  # BINGET
                    push(memo[data[at]])
                    at += 1
                elif op == 0x4B:  # BININT1
                    push(data[at])
                    at += 1
                elif op == 0x71:  # BINPUT
                    memo[data[at]] = stack[-1]
                    at += 1
                elif op == 0x28:  # MARK
                    marks.append(len(stack))
                elif op == 0x74:  # TUPLE
                    mark = marks.pop()
                    stack[mark:] = (tuple(stack[mark:]),)
                elif op == 0x58:  # BINUNICODE
                    start = at + 4
                    at = start + read_u4(data, at)[0]
                    push(data[start:at].decode("utf-8", "replace"))
                elif op == 0x52 or op == 0x81:  # REDUCE, NEWOBJ
                    args = pop()
                    stack[-1] = self.call(stack[-1], args)
                elif op == 0x29:  # EMPTY_TUPLE
                    push(())
                elif op == 0x85:  # TUPLE1
                    stack[-1] = (stack[-1],)
                elif op in _CONSTANTS:
                    push(_CONSTANTS[op])
                elif op == 0x51:  # BINPERSID
                    stack[-1] = self._persistent(stack[-1])
                elif op == 0x6A:  # LONG_BINGET
                    push(memo[read_u4(data, at)[0]])
                    at += 4
                elif op == 0x86:  # TUPLE2
                    second = pop()
                    stack[-1] = (stack[-1], second)
                elif op == 0x7D:  # EMPTY_DICT
                    push({})
                elif op == 0x73:  # SETITEM
                    _set_items(stack[-3], stack[-2:], self._budget)
                    del stack[-2:]
                elif op == 0x75:  # SETITEMS
                    items = _since_mark(stack, marks)
                    _set_items(stack[-1], items, self._budget)
                elif op in _NUMBERS:
                    push(_NUMBERS[op].unpack_from(data, at)[0])
                    at += _NUMBERS[op].size
                elif op == 0x94:  # MEMOIZE
                    memo[len(memo)] = stack[-1]
                elif op == 0x5D or op == 0x8F:  # EMPTY_LIST, EMPTY_SET
                    push([])
                elif op == 0x2E:  # STOP
                    self._budget.spend(step)
                    return pop(), at
                else:
                    at = self._rare(op, data, at, stack, marks, memo)
        except (struct.error, EOFError) as error:
            raise CutOff("the pickle is cut off") from error
        except (LookupError, TypeError, ValueError) as error:
            if at >= len(data):
                raise CutOff("the pickle is cut off") from error
            raise FormatError(f"the pickle is damaged near byte {at:,}") from error
        raise FormatError(self._budget.refusal)

    def call(self, function: Any, args: Any) -> Any:
        """Stand in for a call in the pickle: use a known builder, or else record an `Instance`."""
        if type(args) is not tuple:
            raise TypeError("arguments must be a tuple")
        name = function.name if type(function) is Global else ""
        if builder := self._builders.get(name):
            return builder(args)
        if name == "collections.OrderedDict":
            mapping = Ordered()
            if args and type(args[0]) is list:
                self._budget.spend(len(args[0]))
                for key, value in args[0]:
                    mapping[_key(key, self._budget)] = value
            return mapping
        if name in _SEQUENCES and len(args) == 1 and type(args[0]) in (list, tuple):
            return args[0]
        if name.endswith("reg._reconstructor") and len(args) == 3 and type(args[0]) is Global:
            return Instance(args[0].name, () if args[2] is None else args[2:])
        return Instance(name, args)

    def _rare(
        self,
        op: int,
        data: bytes,
        at: int,
        stack: list[Any],
        marks: list[int],
        memo: dict[int, Any],
    ) -> int:
        """Carry out one of the less common pickle opcodes, and return the position after it."""
        if op in _COUNTED:
            length, convert = _COUNTED[op]
            start = at + length.size
            at = start + length.unpack_from(data, at)[0]
            if at > len(data):
                raise EOFError
            stack.append(convert(data[start:at]))
        elif op in _LINES:
            line, at = _line(data, at)
            stack.append(_LINES[op](line))
        elif op in b"ci":  # GLOBAL, INST
            module, at = _line(data, at)
            name, at = _line(data, at)
            function = _global(_text(module), _text(name), self._budget)
            made = op == ord("i")
            stack.append(
                self.call(function, tuple(_since_mark(stack, marks))) if made else function
            )
        elif op == 0x93:  # STACK_GLOBAL
            stack[-2:] = [_global(stack[-2], stack[-1], self._budget)]
        elif op == ord("a"):  # APPEND
            item = stack.pop()
            _extend(stack[-1], [item])
        elif op in b"e\x90":  # APPENDS, ADDITEMS
            items = _since_mark(stack, marks)
            _extend(stack[-1], items)
        elif op == ord("b"):  # BUILD
            state = stack.pop()
            if type(stack[-1]) in (Instance, Ordered):
                stack[-1].state = state
        elif op == 0x87:  # TUPLE3
            stack[-3:] = [(stack[-3], stack[-2], stack[-1])]
        elif op in b"l\x91":  # LIST, FROZENSET
            stack.append(_since_mark(stack, marks))
        elif op == ord("d"):  # DICT
            items = _since_mark(stack, marks)
            stack.append({})
            _set_items(stack[-1], items, self._budget)
        elif op == ord("o"):  # OBJ
            function, *args = _since_mark(stack, marks)
            stack.append(self.call(function, tuple(args)))
        elif op == 0x92:  # NEWOBJ_EX
            stack[-3:] = [self.call(stack[-3], stack[-2])]
        elif op in b"pg":  # PUT, GET
            line, at = _line(data, at)
            index = int(line[:12])
            if op == ord("p"):
                memo[index] = stack[-1]
            else:
                stack.append(memo[index])
        elif op == ord("0"):  # POP
            (marks if marks and marks[-1] == len(stack) else stack).pop()
        elif op == ord("1"):  # POP_MARK
            _since_mark(stack, marks)
        elif op == ord("2"):  # DUP
            stack.append(stack[-1])
        elif op == 0x80:  # PROTO
            at += 1
        elif op == 0x95:  # FRAME
            at += 8
        else:
            raise FormatError(f"the pickle is damaged: byte {at - 1:,} is no known instruction")
        return at


def fields(node: Any) -> dict[Any, Any] | None:
    """Return the entries of a mapping or the attributes of an object, and None for others."""
    if isinstance(node, dict):
        return node
    if type(node) is not Instance:
        return None
    if node.entries is not None:
        return node.entries
    state = node.state
    if type(state) is tuple and len(state) == 2:  # its __dict__ and its slots
        state = state[0] or state[1]
    if state is None and len(node.args) == 1:  # Counter, and other wrappers of one mapping
        state = node.args[0]
    return state if isinstance(state, dict) else None


def _line(data: bytes, at: int) -> tuple[bytes, int]:
    """Return the bytes up to the next line feed, and the position after it."""
    end = data.find(b"\n", at)
    if end < 0:
        raise EOFError
    return data[at:end], end + 1


def _global(module: Any, name: Any, budget: Budget) -> Global:
    """Record the module and name that a pickle refers to, without importing it."""
    if type(module) is not str or type(name) is not str:
        raise TypeError("a global is named by text")
    return Global(_charged(f"{module[:100]}.{name[:100]}", budget))


def _since_mark(stack: list[Any], marks: list[int]) -> list[Any]:
    """Pop and return all that was pushed since the last MARK."""
    mark = marks.pop()
    items = stack[mark:]
    del stack[mark:]
    return items


def _extend(target: Any, items: list[Any]) -> None:
    """Append items to a pickled list, or to an object that stands for one."""
    if type(target) is Instance:
        target.items = target = target.items or []
    if type(target) is not list:
        raise TypeError("not a list")
    target.extend(items)


def _set_items(target: Any, items: list[Any], budget: Budget) -> None:
    """Add alternating keys and values to a mapping."""
    if type(target) is Instance:
        target.entries = target = target.entries or {}
    if not isinstance(target, dict):
        raise TypeError("not a mapping")
    for at in range(0, len(items), 2):
        key = items[at]
        if type(key) is not str or len(key) > _LONGEST_KEY:
            key = _key(key, budget)
        target[key] = items[at + 1]


def _key(key: Any, budget: Budget) -> Any:
    """Make a mapping key that is cheap to hash and compare, and cannot be made to collide."""
    kind = type(key)
    if kind in (str, bytes):
        return _charged(key[:_LONGEST_KEY], budget)
    if kind is int and not -(1 << 63) <= key < 1 << 63:
        return _charged(hex(key), budget)
    if kind in (tuple, list):
        if len(key) <= 8 and all(_is_short(item) for item in key):
            return _charged(str(tuple(key)), budget)
        return Instance("builtins.tuple", (key,))
    return key


def _charged(text: AnyStr, budget: Budget) -> AnyStr:
    """Charge text to the budget by its length, since a few instructions can repeat long text."""
    budget.spend(len(text) // 8)
    return text


def _is_short(item: Any) -> bool:
    """Return whether an item is a float, a small integer or short text."""
    kind = type(item)
    return kind is float or (kind is str and len(item) < 64) or (kind is int and abs(item) < 1e18)
