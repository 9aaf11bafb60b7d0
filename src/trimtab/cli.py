"""The `trimtab` command.

Each row of COMMANDS names a module with `add_arguments(parser)` and `run(arguments) -> int`. Only the chosen one is
imported, so a command pays for no other's libraries.
"""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from trimtab import __version__
from trimtab._shared._base.errors import TrimtabError

GOOD, FAULT, MISUSE, TIMED_OUT, INTERRUPTED = 0, 1, 2, 124, 130

COMMANDS = {
    "status": ("trimtab.status.command", "say what needs you, what has happened and what is wasted"),
    "doctor": ("trimtab.doctor.command", "name the cause of what is wrong with this Slurm cluster"),
    "run": ("trimtab.run.command", "run a command, and end it only if it stops making progress"),
    "stuck": ("trimtab.stuck.command", "say which ranks a hung job waits for, and where they are"),
    "wait": (
        "trimtab.sentinel.wait",
        ("wait for files on a shared filesystem, even if this host has cached that they do not exist"),
    ),
    "signal": ("trimtab.sentinel.signal", "publish a file atomically for others to wait on"),
    "barrier": ("trimtab.sentinel.barrier", "wait until every rank has arrived"),
    "readcheck": (
        "trimtab.checkpoints.command",
        ("check that files are complete and undamaged, and how fast this node reads them"),
    ),
    "why": ("trimtab.why.command", "say why a job waits or ended, or why a node is out"),
    "liveness": ("trimtab.liveness.command", "tell busy nodes from dead ones"),
    "health": ("trimtab.health.command", "show and explain faults of GPUs and the fabric"),
    "maintain": ("trimtab.repair.command", "follow or stop rolling maintenance"),
    "cost": ("trimtab.cost.command", "say what users, accounts, projects or jobs have cost"),
    "cordoner": ("trimtab.cordoner.command", "cordon Kubernetes nodes whose free GPUs are split over NUMA zones"),
    "tagger": ("trimtab.tagger.command", "keep EC2 cost tags in step with Slurm's jobs"),
    "bootstrap": ("trimtab.bootstrap.command", "tune a node that has just booted, and install its agent"),
}


class MisuseError(TrimtabError):
    """The command was called or configured wrongly."""


@contextmanager
def as_misuse(subject: object = "") -> Iterator[None]:
    """Turns a TrimtabError in the block into a MisuseError (exit status 2).

    `subject` is the flag or file that the error is about, and goes before the message.
    """
    try:
        yield
    except TrimtabError as error:
        raise MisuseError(f"{subject}: {error}" if subject else str(error)) from error


def argument(parse: Callable[[str], object]) -> Callable[[str], object]:
    """Wraps a parsing function for argparse's `type=`, so that argparse shows the text of its TrimtabError."""

    def convert(text: str) -> object:
        try:
            return parse(text)
        except TrimtabError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


def add_actions(
    parser: argparse.ArgumentParser, *rows: tuple[str, Callable[..., int], str]
) -> dict[str, argparse.ArgumentParser]:
    """Adds a subcommand for each row of name, function and summary, and returns their parsers by name.

    The function of the subcommand that the user chooses becomes `arguments.action`.
    """
    actions, children = parser.add_subparsers(metavar="ACTION", required=True), {}
    for name, action, summary in rows:
        children[name] = actions.add_parser(name, help=summary, description=summary)
        children[name].set_defaults(action=action)
    return children


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """Imports the command that the words name, and returns its arguments, with its function as `entry`."""
    parser = argparse.ArgumentParser(prog="trimtab", description="Services and tools for Slurm GPU clusters.")
    parser.add_argument("--version", action="version", version=f"trimtab {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    chosen = words[0] if words and words[0] in COMMANDS else None
    for name in [chosen] if chosen else COMMANDS:
        module_name, summary = COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=summary)
        if chosen:
            module = importlib.import_module(module_name)
            module.add_arguments(command)
            command.set_defaults(entry=module.run)
    return parser.parse_args(words)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command that the arguments name, and returns its exit status."""
    return run_command(parse_arguments(sys.argv[1:] if argv is None else list(argv)))


def run_command(arguments: argparse.Namespace) -> int:
    try:
        return int(arguments.entry(arguments))
    except (TrimtabError, OSError) as error:
        print(f"trimtab: {error}", file=sys.stderr)
        return MISUSE if isinstance(error, MisuseError) else FAULT
    except KeyboardInterrupt:
        return INTERRUPTED
