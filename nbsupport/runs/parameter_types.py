"""Gives the value of a notebook's parameter its type, whether it came from a cell, a preset or a command line."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Annotated, Any, get_args, get_origin

from nbsupport.plumbing.checks import checked
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.texts import parse_yaml


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    hint: Any  # the type of its values, None apart
    optional: bool  # whether it may be None

    @classmethod
    def like(cls, name: str, default: Any) -> "Parameter":
        """Returns the parameter whose type is that of its default. With None or ``...`` it takes any value."""
        hint: Any = Any if default is None or default is ... else type(default)
        entry_types = {type(entry) for entry in default} if isinstance(default, list) else set()
        if len(entry_types) == 1:
            hint = list[entry_types.pop()]  # type: ignore[misc]
        return cls(name, default, hint, optional=hint in (Any, str, int, float))

    @property
    def holds_text(self) -> bool:
        """Whether it is text, or a list or dictionary of texts. Those stay as they were typed."""
        return self.hint in (str, list[str], dict[str, str])

    def from_command_line(self, text: str) -> Any:
        """Returns the value that ``-p name text`` stands for."""
        if self.holds_text:
            return self.convert(text)
        return self.convert(parse_yaml(text, f"-p {self.name}"))

    def convert(self, value: Any) -> Any:
        """Returns the value in the parameter's type, or raises an error that names the parameter."""
        if isinstance(value, str):
            value = self._read(value)
        if value is None and self.optional:
            return None
        if self.hint is str:
            return self._text(value)
        if self._container is list:
            value = self._entries(value)
        if self._container is dict:
            value = self._mapping(value)
        converted = checked(self.name, value, self.hint)
        if isinstance(value, bool) and not isinstance(converted, bool):
            raise InputError(f"{self.name} is {value}, but should be a number.")
        return converted

    @property
    def _container(self) -> Any:
        """The type without its limits and its entries' type: ``list`` for ``list[int]``."""
        plain = get_args(self.hint)[0] if get_origin(self.hint) is Annotated else self.hint
        return get_origin(plain) or plain

    def _read(self, text: str) -> Any:
        """Returns what a text stands for. papermill passes ``null``, ``false`` and ``[0, 1]`` as text."""
        word = text.strip().lower()
        none_is_a_choice = isinstance(self.default, str) and text in ("none", self.default)
        must_be_text = self.hint is str and not self.optional
        if word in ("null", "none") and not none_is_a_choice and not must_be_text:
            return None
        if self.hint is str or (self.hint is Any and not text.startswith(("[", "{"))):
            return text
        value = parse_yaml(text, f"{self.name}, which is {text!r:.200},", as_typed=self.holds_text)
        return text if isinstance(value, str) else value

    def _text(self, value: Any) -> str:
        if not isinstance(value, str | os.PathLike | Number):
            raise InputError(
                f"{self.name} is {value!r:.200}, but should be one text. In YAML, put it in quotation marks."
            )
        return str(value)

    def _entries(self, value: Any) -> Any:
        """Returns the entries of a list. A single value stands for a list of one."""
        if value is None:  # a key of a YAML file whose entries are commented out
            return []
        is_single = isinstance(value, str | Mapping) or not isinstance(value, Iterable)
        entries = [value] if is_single else value
        return [self._text(entry) for entry in entries] if self.holds_text else entries

    def _mapping(self, value: Any) -> Any:
        if value is None:
            return {}
        if not self.holds_text:
            return value
        if not isinstance(value, Mapping):  # models that are given without names are called as they are given
            return {entry: entry for entry in self._entries(value)}
        return {str(name): self._text(entry) for name, entry in value.items()}
