"""Presses Tab in each shell, with the installed completions."""

import functools
import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from manual import DEADLINE_S, PROGRAMS, commands_of, flags_of, help_of, run

pytestmark = pytest.mark.compiler
BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"

# In these two, Ctrl-T puts every match on the line, and Ctrl-Y prints the line and clears it.
BASH = rf"""
source {BASH_COMPLETION}
for file in "$SHARE"/bash-completion/completions/*; do source "$file"; done
show() {{ echo "<<$READLINE_LINE>>"; READLINE_LINE=; }}
bind '"\C-t": insert-completions'; bind -x '"\C-y": show'
"""
ZSH = r"""
fpath=($SHARE/zsh/site-functions $fpath); autoload compinit; compinit -u -D
_every() { _main_complete; compstate[insert]=all }; zle -C every complete-word _every
show() { zle -I; print -r -- "<<$BUFFER>>"; BUFFER= }; zle -N show
bindkey -e; bindkey '^T' every; bindkey '^Y' show
"""


def in_terminal(command, folder, env):
    """Yields a function that gives the matches for the end of a line."""

    def read(pattern):
        seen = ""
        while not (found := re.search(pattern, seen)):
            assert select.select([ours], [], [], DEADLINE_S)[0], seen
            seen += os.read(ours, 65536).decode()
        return found

    def complete(line):
        os.write(ours, f"{line}\x14\x19".encode())
        words = read(r"<<(.*)>>[\s\S]*ready>")[1].split()[line.count(" ") :]
        return {word.split("=")[-1] if "=" in line else word.rstrip("=") for word in words}

    ours, theirs = pty.openpty()
    pipes = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **pipes) as shell:
        try:
            read("ready>")
            yield complete
        finally:
            shell.kill()
            os.close(ours)
            os.close(theirs)


def in_fish(folder, env):
    def complete(line):
        script = "set -p fish_complete_path $SHARE/fish/vendor_completions.d; complete -C $argv[1]"
        matches = run("fish", "--no-config", "-c", script, line, cwd=folder, env=env).splitlines()
        return {match.split("\t")[0].split("=")[-1] for match in matches}

    return complete


@pytest.fixture(scope="module", params=["bash", "zsh", "fish"])
def complete(request, prefix, tmp_path_factory):
    shell = request.param
    if not shutil.which(shell) or (shell == "bash" and not os.path.exists(BASH_COMPLETION)):
        pytest.skip(f"no {shell}, or no completion for it")
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("files")
    (folder / "scan.vdif").touch()
    (folder / "scans").mkdir()
    env = {"PATH": os.environ["PATH"], "HOME": home, "SHARE": prefix / "share", "TERM": "vt100"}
    if shell == "fish":
        yield in_fish(folder, env)
        return
    (home / f".{shell}rc").write_text({"bash": BASH, "zsh": ZSH}[shell] + "PS1='ready>'\n")
    yield from in_terminal([shell, "-i"], folder, env)


@pytest.mark.parametrize("program", PROGRAMS)
def test_commands_and_flags_are_those_of_help(complete, program):
    commands = commands_of(program)
    if commands:
        assert complete(f"{program} ") == commands
    starts = [f"{program} {command}" for command in commands] or [program]
    assert set().union(*(complete(f"{start} --") for start in starts)) == flags_of(program)


@functools.cache
def takes(program, command, flag):
    """With no operand, the command stops at its usage."""
    done = subprocess.run([program, command, flag], capture_output=True, timeout=DEADLINE_S)
    return b"unknown option" not in done.stderr


@pytest.mark.parametrize("program", ["gpudx", "gpudx-matmul"])
def test_a_command_is_offered_the_flags_that_it_takes(complete, program):
    for command in commands_of(program):
        taken = {flag for flag in flags_of(program) if takes(program, command, flag)}
        assert complete(f"{program} {command} --") == taken


def test_choices_are_those_of_help(complete):
    found = 0
    for program, command in ("gpudx", "recv"), ("gpudx-matmul", "serve"):
        for flag, choices in re.findall(r"(--\w+) (\w+(?:\|\w+)+)", help_of(program)):
            assert complete(f"{program} {command} {flag} ") == set(choices.split("|"))
            found += 1
    assert found


@pytest.mark.parametrize(
    ("line", "matches"),
    [
        ("gpudx re", {"recv"}),
        ("gpudx recv udp://127.0.0.1:1 --format v", {"vdif", "vita49"}),
        ("gpudx recv --convert=i", {"i8", "i16"}),
        ("gpudx recv --json scan", {"scan.vdif", "scans"}),
        ("gpudx recv --steps ", set()),
        ("gpudx selftest ", set()),
        ("gpudxctl --socket path --json t", {"tenants", "top"}),
        ("gpudxctl top --i", {"--interval"}),
        ("gpudxctl doctor --root scan", {"scans"}),
        ("gpudxd --config scan.", {"scan.vdif"}),
        ("gpudx-bench --host ech", {"echo", "echo/64", "echo/1024"}),
    ],
)
def test_a_line(complete, line, matches):
    assert {match.rstrip("/") for match in complete(line)} == matches
