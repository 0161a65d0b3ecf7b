"""Answers each question about a file once, so that the time stays in line with the file's size."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Question = TypeVar("Question", bound=Callable[..., Any])


def remembered(question: Question) -> Question:
    """Its first argument keeps the answers, in `answers`, so they go when it does."""

    @functools.wraps(question)
    def ask(subject: Any, *arguments: Any) -> Any:
        key = (question, *arguments)
        if key not in subject.answers:
            subject.answers[key] = question(subject, *arguments)
        return subject.answers[key]

    return cast(Question, ask)
