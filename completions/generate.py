"""Usage: generate.py bash|zsh|fish PROGRAM

Prints that shell's completions for one of programs.py's programs."""

import sys
from collections.abc import Iterator

from programs import PROGRAMS, Argument, Command, Option, Value

# The benchmarks, and then their cases.
LIST_CASES = 'gpudx-bench --list 2>/dev/null | sed "h;s,/.*,,;G"'


def bash_action(argument: Argument) -> str:
    if isinstance(argument, tuple):
        return f"words='{' '.join(argument)}'"
    actions = {Value.FILE: "_filedir", Value.FOLDER: "_filedir -d"}
    return (
        f"words=$({LIST_CASES} | sort -u)" if argument is Value.CASE else actions.get(argument, ":")
    )


def bash(program: Command) -> Iterator[str]:
    """Arms are matched against "COMMAND PREVIOUS-WORD CURRENT-WORD"."""
    function = "_" + program.name.replace("-", "_")
    names = tuple(command.name for command in program.commands)
    scopes = [(c.name, c.options + program.options, c.operands) for c in program.commands]

    yield f"{function}() {{"
    yield "\tlocal cur prev words cword split word command="
    yield "\t_init_completion -s -n : || return"
    if names:
        yield '\tfor word in "${words[@]:1:cword-1}"; do'
        yield f"\t\tcase $word in {' | '.join(names)}) command=$word && break ;; esac"
        yield "\tdone"
    yield "\twords="
    yield '\tcase "$command $prev $cur" in'
    for name, options, operands in [*scopes, ("", program.options, names or program.operands)]:
        for option in options:
            if option.takes is not Value.NONE:
                yield f"\t'{name} --{option.name} '*) {bash_action(option.takes)} ;;"
        yield f"\t'{name} '*' -'*) {bash_action(tuple('--' + o.name for o in options))} ;;"
        yield f"\t'{name} '*) {bash_action(operands)} ;;"
    yield "\tesac"
    yield '\t[[ -z $words ]] || mapfile -t COMPREPLY < <(compgen -W "$words" -- "$cur")'
    yield "}"
    yield f"complete -F {function} {program.name}"


def zsh_action(argument: Argument) -> str:
    if isinstance(argument, tuple):
        return f"({' '.join(argument)})"
    actions = {Value.FILE: "_files", Value.FOLDER: "_files -/"}
    return (
        f"{{compadd -- $({LIST_CASES})}}" if argument is Value.CASE else actions.get(argument, " ")
    )


def zsh_option(option: Option) -> str:
    if option.takes is Value.NONE:
        return f"'--{option.name}[{option.help}]'"
    return f"'--{option.name}=[{option.help}]:{option.name}:{zsh_action(option.takes)}'"


def zsh(program: Command) -> Iterator[str]:
    def arguments(options: list[Option], *operands: str) -> str:
        return " \\\n\t".join(["_arguments", *map(zsh_option, options), *operands])

    yield f"#compdef {program.name}"
    if not program.commands:
        yield arguments(program.options, f"'*: :{zsh_action(program.operands)}'")
        return
    commands = " ".join(f'{command.name}\\:"{command.help}"' for command in program.commands)
    yield "local context state state_descr line"
    yield "local -A opt_args"
    yield arguments(program.options, f"':command:(({commands}))'", "'*:: :->rest'") + " && return"
    yield "[[ $state == rest ]] || return"
    yield "case $words[1] in"
    for command in program.commands:
        operands = f"'*: :{zsh_action(command.operands)}'"
        yield f"{command.name}) {arguments(command.options + program.options, operands)} ;;"
    yield "esac"


def fish_action(argument: Argument) -> str:
    if isinstance(argument, tuple):
        return f"-f -a '{' '.join(argument)}'"
    actions = {Value.FILE: "-F", Value.FOLDER: "-f -a '(__fish_complete_directories)'"}
    return f"-f -a '({LIST_CASES})'" if argument is Value.CASE else actions.get(argument, "-f")


def fish(program: Command) -> Iterator[str]:
    def lines(command: Command, start: str) -> Iterator[str]:
        if not command.commands:
            yield f"{start} {fish_action(command.operands)}"
        for option in command.options:
            value = "" if option.takes is Value.NONE else f" -r {fish_action(option.takes)}"
            yield f"{start} -l {option.name} -d '{option.help}'{value}"

    start = f"complete -c {program.name}"
    names = " ".join(command.name for command in program.commands)
    yield from lines(program, start)
    for command in program.commands:
        first = f"-n 'not __fish_seen_subcommand_from {names}'"
        yield f"{start} {first} -f -a {command.name} -d '{command.help}'"
        yield from lines(command, f"{start} -n '__fish_seen_subcommand_from {command.name}'")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write = {"bash": bash, "zsh": zsh, "fish": fish}[sys.argv[1]]
    print("\n".join(write({program.name: program for program in PROGRAMS}[sys.argv[2]])))
