/* Reading /sys and /proc under the doctor's root. Any file may be missing, empty or nonsense. */
#pragma once

#include <dirent.h>
#include <limits.h>

#include "doctor/doctor.h"

struct text {
	char s[4096];
};

/* PATH("/sys/class/net/%s", name) lasts to the end of the block. */
#define PATH(...) format_path((char[PATH_MAX]){ 0 }, __VA_ARGS__)
const char *format_path(char path[PATH_MAX], const char *format, ...) PRINTF_LIKE(2, 3);

bool exists(const struct doctor *d, const char *path);

/* Opens only plain files, so that no read waits. Returns -1 for anything else. */
int open_file(const struct doctor *d, const char *path);

/* The start of a file without its last newline, or "". Returns text->s. */
const char *read_text(const struct doctor *d, const char *path, struct text *text);

/* A file that starts with a number, in decimal or after 0x; else -1. */
int64_t read_number(const struct doctor *d, const char *path);

/* What follows `key` and blanks on the line that starts with it, or "". Returns text->s. */
const char *read_field(const struct doctor *d, const char *path, const char *key,
		       struct text *text);

/* Whether any line of a file, however long the file is, holds the word. */
bool mentions(const struct doctor *d, const char *path, const char *word);

/* Whether the daemon can be seen, and has mapped a file with this in its path. */
bool daemon_maps(const struct doctor *d, const char *word);

/* `process` is its folder in /proc. */
bool is_capable(const struct doctor *d, const char *process, int capability);

/* `path` without symbolic links, and with the root in front; or "". Returns text->s. */
const char *resolve(const struct doctor *d, const char *path, struct text *text);

/* The kernel driver of an RDMA device, such as "mlx5_core", or "". It lies in `text`. */
const char *rdma_driver(const struct doctor *d, const char *device, struct text *text);

/* A folder's names, sorted, without those that start with a dot. */
struct folder {
	struct dirent **entries;
	int count;
};

struct folder read_folder(const struct doctor *d, const char *path);
void folder_free(struct folder *folder);

#define autofolder __attribute__((cleanup(folder_free)))
