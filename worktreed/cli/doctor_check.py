"""Defines `Check`, in which every part of `doctor` reports what it found."""

from typing import Literal

from worktreed.base.wire import Model


class Check(Model):
    """One finding of `doctor`. Only the status `fail` makes the command exit 1."""

    name: str
    status: Literal["ok", "note", "warn", "fail"]
    detail: str
    fix: str | None = None
