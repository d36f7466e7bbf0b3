/* Runs the checks, and prints what they find. */
#include "ctl/doctor/doctor.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>

#include "ctl/command.h"
#include "ctl/doctor/pci.h"
#include "ctl/fetch.h"

static const char *const level_names[] = { "ok", "note", "warning", "problem" };

void about(struct doctor *d, const char *check, const char *subject)
{
	d->check = check;
	snprintf(d->subject, sizeof(d->subject), "%s", subject);
}

void report(struct doctor *d, enum level level, const char *remedy, const char *format, ...)
{
	char message[1024];
	json_t *finding;
	va_list args;

	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	finding = OBJECT(
		{ "level", json_string(level_names[level]) }, { "check", json_string(d->check) },
		{ "subject", printable_or_null(d->subject) }, { "message", printable(message) },
		{ "remedy", printable_or_null(remedy ? remedy : "") });
	d->out_of_memory |= json_array_append_new(d->findings, finding) < 0;
	d->worst = MAX(d->worst, level);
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
	struct doctor d = { .root = call->root ? call->root : "",
			    .socket = call->socket,
			    .timeout_ns = call->timeout_ns,
			    .findings = findings };
	struct pci_list pci;
	struct stat st;
	int r;

	if (call->root && (stat(call->root, &st) < 0 || !S_ISDIR(st.st_mode)))
		return fail(error, ENOTDIR, "--root: %s is not a folder", call->root);

	pci_scan(&d, &pci);
	check_daemon(&d);
	check_nvidia(&d, &pci);
	check_links(&d, &pci);
	check_peers(&d, &pci);
	check_rdma(&d);
	check_dpdk(&d);
	check_efa(&d);
	check_verbs(&d);
	check_mlx5(&d);
	check_xdp(&d);
	check_fpga(&d);
	check_host(&d, &pci);
	free(pci.cards);

	if (d.out_of_memory)
		return fail(error, ENOMEM, "out of memory");
	r = add_members(result,
			OBJECT({ "worst", json_string(level_names[d.worst]) },
			       { "findings", json_incref(findings) }),
			error);
	if (r == 0)
		r = command_show(call, result, error);
	return r < 0 ? r : d.worst == PROBLEM;
}

const struct command doctor_command = {
	.name = "doctor",
	.summary = "why a path is slow or missing on this host, and how to mend it",
	.main = examine,
	.print = print,
};
