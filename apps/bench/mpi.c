/* The mpi benchmark. The programs in mpi/ do the measuring, each with one library. */
#include <math.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "datatype_layouts.h"
#include "frames_script.h"
#include "process.h"
#include "report.h"

#define LIBRARIES 2
#define HALO_SIDE 256
#define MAX_WORDS 16

static const struct library {
	const char *name, *title;
} libraries[LIBRARIES] = { { "openmpi", "Open MPI" }, { "mpich", "MPICH" } };

static char *path_of(const char *folder, const char *prefix, const char *name, const char *suffix)
{
	char file[64], *path;

	snprintf(file, sizeof(file), "%s%s%s", prefix, name, suffix);
	must(asprintf(&path, "%s", installed(folder, file)), "asprintf");
	return path;
}

/* A program may have been built, and yet lack its library here. */
static bool is_present(const struct library *library)
{
	char *program = path_of(MPI_FOLDER, "pack-", library->name, "");
	int status;

	must(waitpid(program_start((const char *[]){ program, "--check", NULL }), &status, 0),
	     "waitpid");
	free(program);
	return status == 0;
}

static void report_absent(const struct library *library)
{
	char why[64];

	snprintf(why, sizeof(why), "%s is absent", library->title);
	report_skipped(why);
}

static void launch(struct script *script, const struct library *library, const char *ranks,
		   const char *const *words)
{
	char *launcher = path_of(MPI_FOLDER, "", "launch", "");
	const char *argv[MAX_WORDS] = { launcher, library->name, ranks };

	for (size_t i = 0; words[i]; i++)
		argv[i + 3] = words[i];
	script_start_program(script, library->title, argv);
	free(launcher);
}

static struct series series_of(const json_t *answer, const char *key)
{
	const json_t *runs = json_object_get(answer, key);
	struct series series = { 0 };

	for (size_t i = 0; i < json_array_size(runs); i++)
		series_add(&series, json_number_value(json_array_get(runs, i)));
	return series;
}

/* The knob's value, or more if the buffer would take over half of the memory that is free. */
static unsigned shrink_for(unsigned number)
{
	unsigned shrink = (unsigned)settings.shrink;
	char free_kib[64] = "0";

	read_field("/proc/meminfo", "MemAvailable", free_kib, sizeof(free_kib));
	for (; shrink < MAX_SHRINK; shrink++) {
		struct layout *layout = layout_standard(number, shrink);
		size_t span = layout->span;

		layout_free(layout);
		if (span <= strtoull(free_kib, NULL, 10) * KiB / 2)
			break;
	}
	return shrink;
}

/* Sums of logarithms, for one direction. */
struct means {
	const char *ours, *theirs;
	double our_logs, copy_logs, their_logs[LIBRARIES];
};

/* Our figure is that of the first library's process. */
static void report_layout(struct means *means, json_t *const *answers)
{
	const json_t *first = answers[0] ? answers[0] : answers[1];
	struct series ours = series_of(first, means->ours), copy = series_of(first, "memcpy");
	struct series theirs[LIBRARIES];
	char figure[96];
	struct row row = { figure, "us", &ours, .checked = answer_number(first, "bytes") };

	snprintf(figure, sizeof(figure), "%s %s", json_string_value(json_object_get(first, "name")),
		 means->ours);
	for (int i = 0; i < LIBRARIES; i++) {
		theirs[i] = series_of(answers[i], means->theirs);
		row.beside[i].name = libraries[i].title;
		row.beside[i].series = &theirs[i];
		means->their_logs[i] += log(median(&theirs[i]));
	}
	row.beside[LIBRARIES].name = "memcpy";
	row.beside[LIBRARIES].series = &copy;
	means->our_logs += log(median(&ours));
	means->copy_logs += log(median(&copy));
	report(&row);
}

static struct series mean_of(double logs)
{
	struct series series = { 0 };

	series_add(&series, exp(logs / LAYOUTS));
	return series;
}

/* The target is set by the faster library. An absent one's sum is NAN. */
static void report_means(const struct means *means)
{
	int best = isnan(means->their_logs[0]) || means->their_logs[1] < means->their_logs[0];
	struct series ours = mean_of(means->our_logs), copy = mean_of(means->copy_logs);
	struct series faster = mean_of(means->their_logs[best]);
	struct series slower = mean_of(means->their_logs[!best]);
	char figure[64];

	snprintf(figure, sizeof(figure), "geometric mean, %s", means->ours);
	report(&(struct row){ figure,
			      "us",
			      &ours,
			      { { libraries[best].title, &faster },
				{ libraries[!best].title, &slower },
				{ "memcpy", &copy } },
			      { TARGET_AT_MOST_TIMES, 1 },
			      .checked = LAYOUTS });
}

static void run_pack(const void *unused)
{
	struct means means[] = { { .ours = "pack", .theirs = "MPI_Pack" },
				 { .ours = "unpack", .theirs = "MPI_Unpack" } };
	struct script scripts[LIBRARIES] = { 0 };

	(void)unused;
	for (int i = 0; i < LIBRARIES; i++) {
		char *program = path_of(MPI_FOLDER, "pack-", libraries[i].name, "");

		if (is_present(&libraries[i]))
			launch(&scripts[i], &libraries[i], "1", (const char *[]){ program, NULL });
		else
			report_absent(&libraries[i]);
		free(program);
	}
	if (!scripts[0].pid && !scripts[1].pid)
		return;

	for (unsigned number = 1; number <= LAYOUTS; number++) {
		int shrink = (int)shrink_for(number);
		json_t *answers[LIBRARIES] = { 0 };

		for (int i = 0; i < LIBRARIES; i++) {
			if (!scripts[i].pid)
				continue;
			script_ask(&scripts[i],
				   json_pack("{si si si}", "layout", number, "shrink", shrink,
					     "repeats", (int)settings.repeats));
			answers[i] = script_answer(&scripts[i]);
		}
		report_layout(&means[0], answers);
		report_layout(&means[1], answers);
		for (int i = 0; i < LIBRARIES; i++)
			json_decref(answers[i]);
	}
	report_means(&means[0]);
	report_means(&means[1]);
	for (int i = 0; i < LIBRARIES; i++)
		if (scripts[i].pid)
			script_stop(&scripts[i]);
}

static json_t *exchange(const struct library *library, const char *const *words)
{
	struct script script;
	json_t *answer;

	launch(&script, library, "2", words);
	answer = script_answer(&script);
	script_stop(&script);
	return answer;
}

static void report_halo(const json_t *with, const json_t *without, unsigned side)
{
	struct series ours = series_of(with, "device"), managed = series_of(without, "managed");
	struct series direct = series_of(without, "faces"), twice = series_of(without, "faces2");
	struct series whole = series_of(without, "whole"), floor = series_of(without, "floor");
	char figure[64];

	snprintf(figure, sizeof(figure), "6 faces of %u^3, preloaded", side);
	report(&(struct row){
		figure,
		"us",
		&ours,
		{ { "cudaMemcpy3D", median(&twice) < median(&direct) ? &twice : &direct },
		  { "managed memory", &managed },
		  { "whole cube staged", &whole },
		  { "MPI on host bytes", &floor } },
		.checked = 2 * 6 });
}

static void run_halo(const void *arg)
{
	const struct library *library = arg;
	unsigned side = HALO_SIDE >> settings.shrink;
	char *program, *preload, *setting, text[16];
	json_t *with, *without;

	if (!is_present(library)) {
		report_absent(library);
		return;
	}
	program = path_of(MPI_FOLDER, "halo-", library->name, "");
	preload = path_of(PRELOAD_FOLDER, "libgpudx-", library->name, ".so");
	must(asprintf(&setting, "LD_PRELOAD=%s", preload), "asprintf");
	snprintf(text, sizeof(text), "%u", side);

	with = exchange(library, (const char *[]){ "env", setting, program, text, "device", NULL });
	if (json_object_get(with, "skipped")) {
		report_skipped("it needs a GPU");
	} else {
		without = exchange(library, (const char *[]){ program, text, "floor", "faces",
							      "faces2", "whole", "managed", NULL });
		report_halo(with, without, side);
		json_decref(without);
	}
	json_decref(with);
	free(setting);
	free(preload);
	free(program);
}

static const struct bench_case cases[] = {
	{ "mpi/pack", run_pack, NULL },
	{ "mpi/halo-openmpi", run_halo, &libraries[0] },
	{ "mpi/halo-mpich", run_halo, &libraries[1] },
};

const struct benchmark mpi_benchmark = {
	"mpi",
	"host packing against Open MPI's and MPICH's; a halo exchange with the preload",
	cases,
	ARRAY_SIZE(cases),
};
