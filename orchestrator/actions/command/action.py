"""`<command>`: a program, with no shell."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.actions.command.programs import Program
from orchestrator.actions.command.task import CommandTask
from orchestrator.actions.local import LocalAction, Stoppable, worker_group
from orchestrator.actions.parameters import Parameters, Place, compile_parameters
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.scope import Scope
from orchestrator.actions.templates import all_of, compile_template, text_of
from orchestrator.config.elements import attribute, child, children
from orchestrator.config.sources import beside
from orchestrator.config.values import TEXT, WORDS, ValueKind, listed
from orchestrator.model.problems import Problem
from orchestrator.model.runs import ActionKind, Job


def _exit_statuses(text: str) -> tuple[int, ...]:
    if not (words := listed(text)) or not all(word.isdecimal() and int(word[:4]) < 256 for word in words):
        raise ValueError("is not a list of exit statuses, such as 0 1")
    return tuple(map(int, words))


@dataclass(frozen=True, kw_only=True)
class Command(Stoppable):
    """Runs a program. See [Running commands](commands.md)."""

    arguments: tuple[str, ...] = children(TEXT, "The program, then each argument. They may hold `{name}`.", "arg")
    directory: str = child(WORDS, "Where it runs. By default beside this file.", "")
    succeeds_on: tuple[int, ...] = attribute(ValueKind("exit statuses", _exit_statuses), "By default 0 alone.", ())
    parameters: tuple[Parameters, ...] = children(Parameters, "For `{name}` or, with `<in>env</in>`, its environment.")


@dataclass(kw_only=True)
class CommandAction(LocalAction):
    settings: Command

    def check_host(self) -> Iterator[Problem]:
        settings = self.settings
        program = Program(settings.arguments[0], beside(settings.at.file, settings.directory), os.get_exec_path())
        if fault := program.fault() or program.obstacle():
            yield Problem(settings.position("arguments"), fault, is_error=False)


def compile_command(settings: Command, scope: Scope) -> LocalAction | None:
    problems, at = scope.problems, settings.position("arguments")
    declared = compile_parameters(settings.parameters, scope, [Place.PATH, Place.ENV], Place.PATH)
    known = {each.name: each for each in declared if each.place is Place.PATH}
    variables = [each for each in declared if each.place is Place.ENV]
    if not settings.arguments or not settings.arguments[0]:
        problems.error(at, "<command> names no program; add it as the first <arg>")
        return None
    templates = [compile_template(each, at, known, scope) for each in settings.arguments]
    used = [binding for template in templates for binding in template.bindings]
    if any(each.field is not None for each in templates[0].bindings):
        problems.error(at, "a Request may not choose the program; write its name in the first <arg>")
    for each in known.values():
        if each.secrets:
            problems.error(each.at, "any user of the host can read a program's arguments; give a secret <in>env</in>")
        elif each not in used:
            problems.error(each.at, f"no <arg> has {{{each.name}}}; add it, or give the parameter <in>env</in>")
    for each in variables:
        if not re.fullmatch(r"[A-Za-z_]\w*", each.name):
            problems.error(each.at, f'"{each.name}" cannot be the name of an environment variable')
    directory = beside(settings.at.file, settings.directory)
    hidden = tuple(each.where for each in scope.inherited_secrets)

    def task(job: Job) -> CommandTask:
        environment = {each.name: text_of(each, job) for each in variables}
        environment |= {"TRACEPARENT": job.context["traceparent"]} if "traceparent" in job.context else {}
        arguments = tuple(template.fill(job) for template in templates)
        return CommandTask(arguments, os.path.abspath(directory), environment, hidden, settings.succeeds_on or (0,))

    return CommandAction(
        noun="command",
        settings=settings,
        group=worker_group(f"command {scope.identifier}", ActionKind.PROCESS, settings, scope),
        bindings=all_of(declared, used),
        task=task,
        inherited_secrets=scope.inherited_secrets,
        reuse_key=CommandTask,
        output_names=("ExitStatus",),
        unlisted_parameters=settings.parameters,
    )


COMMAND = ActionType("command", Command, compile_command, "The action, if it is a program.")
