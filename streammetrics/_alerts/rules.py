"""A rule: a metric, a comparison, and a limit that may follow a reference."""

from __future__ import annotations

import operator
import re
from typing import Any, NamedTuple

from streammetrics._errors import InputError, brief

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_RULE = re.compile(rf"([A-Za-z][\w.-]*)([<>]=?)([-+]?{_NUMBER}|(?i:reference)(?:[-+*]{_NUMBER})?)")
_COMPARE = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
#: Counts that a rule may name beside the metrics. They are known exactly, and only the first is split by group.
COUNTS = ("count", "skipped", "late", "pending")


class AlertRule(NamedTuple):
    metric: str
    comparison: str
    limit: str

    @classmethod
    def parse(cls, text: Any) -> AlertRule:
        tight = (
            re.sub(r"\s*([<>]=?|[-+*])\s*", r"\1", text.strip()) if isinstance(text, str) and len(text) <= 500 else ""
        )
        if not (match := _RULE.fullmatch(tight)):
            raise InputError(
                f"{brief(text)} is not a rule: a metric, one of < <= > >=, and a number or the word reference, "
                "as in 'f1<0.8' or 'f1<reference-0.02'. In a shell, write it in quotes"
            )
        return cls(match[1], match[2], match[3].lower() if match[3][0] in "Rr" else match[3])

    def __str__(self) -> str:
        return "".join(self)

    @property
    def follows_reference(self) -> bool:
        return self.limit.startswith("reference")

    @property
    def direction(self) -> int:
        """1 if high values breach it, and -1 if low ones do."""
        return 1 if self.comparison[0] == ">" else -1

    def limit_for(self, reference: float) -> float:
        if not self.follows_reference:
            return float(self.limit)
        rest = self.limit.removeprefix("reference")
        return reference * float(rest[1:]) if rest.startswith("*") else reference + float(rest or 0)

    def breached_by(self, value: float, limit: float) -> bool:
        """NaN breaches nothing."""
        return bool(_COMPARE[self.comparison](value, limit))
