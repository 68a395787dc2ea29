"""Measured cases, kept in a file so that groups can be run one at a time."""

import dataclasses
import json
from pathlib import Path
from typing import Any


@dataclasses.dataclass
class Case:
    group: str
    labels: dict[str, Any]
    figures: dict[str, float]

    @property
    def name(self) -> str:
        return " ".join([self.group, *(f"{label}={value}" for label, value in self.labels.items())])

    @property
    def threads(self) -> int:
        return int(self.labels.get("threads", 1))


class Results:
    def __init__(self, path: Path) -> None:
        self.path = path
        stored: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {"machine": "", "cases": []}
        self.machine: str = stored["machine"]
        self.cases = {case.name: case for case in (Case(**fields) for fields in stored["cases"])}

    def record(self, case: Case) -> None:
        self.cases[case.name] = case
        self.path.write_text(json.dumps({"machine": self.machine, "cases": list(map(vars, self.cases.values()))}))

    def select(self, group: str, **allowed: tuple[Any, ...]) -> list[Case]:
        return [
            case
            for case in self.cases.values()
            if case.group == group and all(case.labels[label] in values for label, values in allowed.items())
        ]
