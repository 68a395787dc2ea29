"""Servers in several languages follow a trainer that is killed and restarted, and must all give C++'s answers.

Usage: same_answers.py TRAINER SERVER...   where each server is a command line, as one argument
The programs are those of examples/languages. Each answers a line with a line, so nothing waits for a time.
"""

import random
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

REQUEST = "3 -7"
RUNS = 3
STEPS_IN_TURN = 12


class Answer(NamedTuple):
    version: tuple[int, int]
    logit: float
    best: list[str]

    @staticmethod
    def parse(line: str) -> "Answer":
        sequence, version, logit, *best = line.split()
        return Answer((int(sequence), int(version)), float(logit), best)

    def equals(self, other: "Answer") -> bool:
        # The logit is summed in double, in any order, and printed to 12 places.
        return self.version == other.version and self.best == other.best and abs(self.logit - other.logit) < 2e-12


class Program:
    def __init__(self, command: str, folder: Path) -> None:
        self.command = command
        self.process = subprocess.Popen(
            [*shlex.split(command), str(folder)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdin and self.process.stdout
        self.input, self.output = self.process.stdin, self.process.stdout
        self.answers: list[Answer] = []

    def send(self, line: str) -> None:
        print(line, file=self.input, flush=True)

    def read(self) -> Answer:
        line = self.output.readline()
        assert line, f"{self.command} has ended with status {self.process.wait()}"
        self.answers.append(Answer.parse(line))
        return self.answers[-1]

    def finish(self) -> int:
        self.input.close()
        self.answers.extend(map(Answer.parse, self.output))
        return self.process.wait()


def ask_all(servers: list[Program]) -> list[Answer]:
    for server in servers:
        server.send(REQUEST)
    return [server.read() for server in servers]


def click(draw: random.Random) -> str:
    return REQUEST if draw.random() < 0.3 else f"{draw.randrange(24)} {draw.getrandbits(64) - 2**63}"


def check_usage(command: str) -> None:
    def run(option: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*shlex.split(command), option], input="", capture_output=True, text=True, check=False)

    asked, refused = run("--help"), run("--unknown")
    assert asked.returncode == 0 and asked.stdout.startswith("usage: "), asked
    assert refused.returncode == 1 and "usage: " in refused.stderr, refused


def main(trainer_command: str, server_commands: list[str], folder: Path) -> None:
    draw = random.Random(1)
    servers: list[Program] = []
    in_cpp: list[Answer] = []
    for run in range(RUNS + 1):
        trainer = Program(trainer_command, folder)
        if run > 0:
            # The last trainer may have been killed before it printed its answer, so this one starts with that.
            left = trainer.read()
            assert all(answer.equals(left) for answer in ask_all(servers))
        for step in range(STEPS_IN_TURN):
            trainer.send(click(draw) if step > 0 else REQUEST)
            newest = trainer.read()
            servers = servers or [Program(command, folder) for command in server_commands]
            for server, answer in zip(servers, ask_all(servers), strict=True):
                assert answer.equals(newest), f"{server.command} gives {answer}, and C++ {newest}"

        # Now the trainer runs freely, and deletes files that the servers may be about to read.
        for _ in range(300 if run < RUNS else 30):
            trainer.send(click(draw))
        for _ in range(25):
            trainer.read()
            ask_all(servers)
        if run < RUNS:
            trainer.process.kill()
        assert trainer.finish() == 0 or run < RUNS
        in_cpp += trainer.answers

    assert all(answer.equals(in_cpp[-1]) for answer in ask_all(servers))
    expected = {answer.version: answer for answer in in_cpp}
    assert len({answer.logit for answer in in_cpp}) > RUNS * STEPS_IN_TURN
    for server in servers:
        assert server.finish() == 0, f"{server.command} failed as it ended"
        for answer in server.answers:
            assert answer.equals(expected[answer.version]), f"{server.command} gives {answer}"
        versions = {answer.version for answer in server.answers}
        assert len({sequence for sequence, _ in versions}) == RUNS + 1
        print(f"{server.command}: C++'s answers at {len(versions)} of {len(expected)} versions")


if __name__ == "__main__":
    for program in sys.argv[1:]:
        check_usage(program)
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1], sys.argv[2:], Path(scratch, "live"))
