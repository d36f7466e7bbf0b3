/* Prints what the doctor finds. */
#include "doctor/doctor.h"

#include <stdio.h>
#include <sys/stat.h>

#include "ctl/command.h"
#include "ctl/fetch.h"

static const char *const level_names[] = { "ok", "note", "warning", "problem" };

struct visit {
	struct doctor doctor;
	json_t *findings;
};

static void add_finding(struct doctor *d, enum level level, const char *message, const char *remedy)
{
	struct visit *visit = CONTAINER_OF(d, struct visit, doctor);
	json_t *finding = OBJECT(
		{ "level", json_string(level_names[level]) }, { "check", json_string(d->check) },
		{ "subject", printable_or_null(d->subject) }, { "message", printable(message) },
		{ "remedy", printable_or_null(remedy) });

	d->out_of_memory |= json_array_append_new(visit->findings, finding) < 0;
}

static void print(json_t *result)
{
	json_t *finding;
	size_t i;

	json_array_foreach(json_object_get(result, "findings"), i, finding) {
		const char *subject = text_at(finding, "subject");
		const char *remedy = text_at(finding, "remedy");

		printf("%-9s%-11s", text_at(finding, "level"), text_at(finding, "check"));
		if (subject)
			printf("%s: ", subject);
		fputs(text_at(finding, "message"), stdout);
		if (remedy)
			printf(" -> %s", remedy);
		putchar('\n');
	}
}

static int examine(const struct invocation *call, struct error *error)
{
	json_auto_t *result = json_object(), *findings = json_array();
	struct visit visit = {
		.doctor = { .root = call->root ? call->root : "",
			    .socket = call->socket,
			    .timeout_ns = call->timeout_ns,
			    .found = add_finding },
		.findings = findings,
	};
	struct stat st;
	int r;

	if (call->root && (stat(call->root, &st) < 0 || !S_ISDIR(st.st_mode)))
		return fail(error, ENOTDIR, "--root: %s is not a folder", call->root);

	doctor_examine(&visit.doctor);
	if (visit.doctor.out_of_memory)
		return fail(error, ENOMEM, "out of memory");
	r = add_members(result,
			OBJECT({ "worst", json_string(level_names[visit.doctor.worst]) },
			       { "findings", json_incref(findings) }),
			error);
	if (r == 0)
		r = command_show(call, result, error);
	return r < 0 ? r : visit.doctor.worst == PROBLEM;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "why a path is slow or missing on this host, and how to mend it",
	.main = examine,
	.print = print,
};
