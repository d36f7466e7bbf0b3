#include "frames_script.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "process.h"
#include "report.h"

#define MAX_ARGUMENTS 16

/* The runner's limit on a silent case is the deadline of every wait here. */

static int childs_end = -1;

const char *installed(const char *folder, const char *name)
{
	static char path[2 * PATH_MAX];
	char self[PATH_MAX] = "";

	must(readlink("/proc/self/exe", self, sizeof(self) - 1), "/proc/self/exe");
	snprintf(path, sizeof(path), "%.*s../%s/%s", (int)(basename(self) - self), self, folder,
		 name);
	return path;
}

static void redirect(void)
{
	dup2(childs_end, STDIN_FILENO);
	dup2(childs_end, STDOUT_FILENO);
}

static int exit_status(pid_t pid)
{
	int status;

	must(waitpid(pid, &status, 0), "waitpid");
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

bool python_has(const char *modules)
{
	static const char find[] = "import importlib.util, sys\n"
				   "sys.path.append(sys.argv[2])\n"
				   "names = sys.argv[1].split(', ')\n"
				   "sys.exit(not all(map(importlib.util.find_spec, names)))";
	const char *argv[] = {
		"python3", "-c", find, modules, installed("lib/python3", "dist-packages"), NULL
	};
	int status = exit_status(program_start(argv));
	char why[128];

	snprintf(why, sizeof(why), "it needs python3 on PATH, with %s", modules);
	if (status != 0)
		report_skipped(why);
	return status == 0;
}

void script_start(struct script *script, const char *name, const char *const *arguments)
{
	const char *path = installed(SCRIPT_FOLDER, name);
	const char *argv[MAX_ARGUMENTS + 3] = { "python3", path };

	must(access(path, R_OK), path);
	for (size_t i = 0; i < MAX_ARGUMENTS && arguments[i]; i++)
		argv[i + 2] = arguments[i];
	script_start_program(script, name, argv);
}

void script_start_program(struct script *script, const char *name, const char *const *argv)
{
	int fds[2];

	must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds), "socketpair");
	childs_end = fds[1];
	*script = (struct script){ name, program_start_with(argv, redirect), fdopen(fds[0], "r") };
	must(script->lines ? 0 : -1, "fdopen");
	close(fds[1]);
}

void script_stop(struct script *script)
{
	int status;

	fclose(script->lines);
	status = exit_status(script->pid);
	if (status != 0)
		fail("%s exited with %d", script->name, status);
}

void script_ask(struct script *script, json_t *request)
{
	if (json_dumpfd(request, fileno(script->lines), 0) < 0 ||
	    write(fileno(script->lines), "\n", 1) != 1)
		fail("%s has ended", script->name);
	json_decref(request);
}

json_t *script_answer(struct script *script)
{
	char line[4096];
	json_t *answer;

	if (!fgets(line, sizeof(line), script->lines))
		fail("%s exited with %d", script->name, exit_status(script->pid));
	answer = json_loads(line, 0, NULL);
	if (!json_is_object(answer))
		fail("%s said: %.200s", script->name, line);
	return answer;
}

uint64_t answer_number(const json_t *answer, const char *key)
{
	if (!json_is_integer(json_object_get(answer, key)))
		fail("a script's answer lacks '%s'", key);
	return (uint64_t)json_integer_value(json_object_get(answer, key));
}

void script_take_ports(struct script *script, struct trial *trial)
{
	json_t *answer = script_answer(script), *ports = json_object_get(answer, "ports");

	if (json_array_size(ports) != trial->signal->channels)
		fail("%s does not give %u ports", script->name, trial->signal->channels);
	for (uint32_t i = 0; i < trial->signal->channels; i++)
		trial->ports[i] = (uint16_t)json_integer_value(json_array_get(ports, i));
	json_decref(answer);
}

void answer_check_sum(const json_t *answer, const struct trial *trial)
{
	const char *text = json_string_value(json_object_get(answer, "checksum"));

	if (!text || strtoull(text, NULL, 10) != trial->checksum)
		fail("the frames add up to %s, not %" PRIu64, text ? text : "nothing",
		     trial->checksum);
}
