/* gpudxctl: looks into a running gpudxd. */
#include <getopt.h>
#include <locale.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "ctl/command.h"

#define EXIT_USAGE 2

static const struct command *const commands[] = {
	&status_command, &devices_command, &tenants_command, &queues_command, &evict_command,
};

struct invocation {
	const struct command *command; /* NULL after --help or --version */
	const char *socket;
	uint64_t id;
	bool json;
};

static void print_help(void)
{
	puts("Usage: gpudxctl [--json] [--socket PATH] COMMAND\n\nCommands:");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		char usage[32];

		snprintf(usage, sizeof(usage), "%s%s", commands[i]->name,
			 commands[i]->takes_id ? " ID" : "");
		printf("  %-15s%s\n", usage, commands[i]->summary);
	}
	puts("\nOptions:\n"
	     "  --json         print one JSON object instead of a table\n"
	     "  --socket PATH  the daemon's socket; by default $GPUDX_SOCKET, else that of\n"
	     "                 your own daemon, else " SYSTEM_SOCKET "\n"
	     "  --help, --version");
}

static int parse_command(int count, char **words, struct invocation *call, struct error *error)
{
	if (count == 0)
		return fail(error, EINVAL, "a command is needed");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(words[0], commands[i]->name) == 0)
			call->command = commands[i];
	if (!call->command)
		return fail(error, EINVAL, "unknown command '%s'", words[0]);
	if (!call->command->takes_id)
		return count == 1 ? 0 : fail(error, EINVAL, "%s takes no argument", words[0]);
	if (count != 2)
		return fail(error, EINVAL, "%s takes one ID, from 'gpudxctl tenants'", words[0]);
	if (!text_to_number(words[1], UINT64_MAX, &call->id))
		return fail(error, EINVAL, "'%s' is not an ID from 'gpudxctl tenants'", words[1]);
	return 0;
}

static int parse(int argc, char **argv, struct invocation *call, struct error *error)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, 'j' },
		{ "socket", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};

	for (;;) {
		switch (getopt_long(argc, argv, ":h", options, NULL)) {
		case -1:
			return parse_command(argc - optind, argv + optind, call, error);
		case 'j':
			call->json = true;
			break;
		case 's':
			if (!optarg[0])
				return fail(error, EINVAL, "--socket needs a path");
			call->socket = optarg;
			break;
		case 'h':
			print_help();
			return 0;
		case 'V':
			puts("gpudxctl " GPUDX_VERSION);
			return 0;
		case ':':
			return fail(error, EINVAL, "--socket needs a path");
		default:
			if (optopt && strncmp(argv[optind - 1], "--", 2) != 0)
				return fail(error, EINVAL, "unknown option '-%c'", optopt);
			return fail(error, EINVAL, "unknown option '%s'", argv[optind - 1]);
		}
	}
}

static int execute(const struct invocation *call, struct error *error)
{
	json_auto_t *result = json_object();
	struct rpc rpc;
	int r;

	r = rpc_connect(&rpc, call->socket, error);
	if (r < 0)
		return r;
	r = call->command->run(&rpc, call->id, result, error);
	rpc_close(&rpc);
	if (r < 0)
		return r;

	if (!call->json)
		call->command->print(result);
	else if (json_dumpf(result, stdout, JSON_INDENT(2)) < 0 || putchar('\n') == EOF)
		return fail_errno(error, "cannot write the output");
	return 0;
}

int main(int argc, char **argv)
{
	struct invocation call = { 0 };
	struct error error;
	int r;

	/* Names are UTF-8 whatever the user's locale, and tables need their widths. */
	if (!setlocale(LC_CTYPE, "C.UTF-8"))
		setlocale(LC_CTYPE, "");
	if (parse(argc, argv, &call, &error) < 0) {
		fprintf(stderr, "gpudxctl: %s; try --help\n", error.message);
		return EXIT_USAGE;
	}
	r = call.command ? execute(&call, &error) : 0;
	if (r == 0 && (fflush(stdout) == EOF || ferror(stdout)))
		r = fail_errno(&error, "cannot write the output");
	if (r < 0)
		fprintf(stderr, "gpudxctl: %s\n", error.message);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
