#include "doctor/files.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

const char *format_path(char path[PATH_MAX], const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (vsnprintf(path, PATH_MAX, format, args) >= PATH_MAX)
		path[0] = '\0';
	va_end(args);
	return path;
}

#define ROOTED(d, path) PATH("%s%s", (d)->root, path)

bool exists(const struct doctor *d, const char *path)
{
	return access(ROOTED(d, path), F_OK) == 0;
}

int open_file(const struct doctor *d, const char *path)
{
	const char *whole = ROOTED(d, path);
	struct stat st;

	if (stat(whole, &st) < 0 || !S_ISREG(st.st_mode))
		return -1;
	return open(whole, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

const char *read_text(const struct doctor *d, const char *path, struct text *text)
{
	autoclose int fd = open_file(d, path);
	ssize_t size = fd < 0 ? 0 : read(fd, text->s, sizeof(text->s) - 1);

	if (size > 0 && text->s[size - 1] == '\n')
		size--;
	text->s[MAX(size, 0)] = '\0';
	return text->s;
}

int64_t read_number(const struct doctor *d, const char *path)
{
	struct text text;
	const char *s = read_text(d, path, &text);
	int64_t value;

	if (*s < '0' || *s > '9')
		return -1;
	errno = 0;
	value = strtoll(s, NULL, s[1] == 'x' ? 16 : 10);
	return errno ? -1 : value;
}

const char *read_field(const struct doctor *d, const char *path, const char *key, struct text *text)
{
	struct text whole;
	char *rest = whole.s, *line;

	read_text(d, path, &whole);
	while ((line = strsep(&rest, "\n")) && strncmp(line, key, strlen(key)) != 0)
		continue;
	if (line)
		line += strlen(key) + strspn(line + strlen(key), " \t");
	snprintf(text->s, sizeof(text->s), "%s", line ? line : "");
	return text->s;
}

const char *resolve(const struct doctor *d, const char *path, struct text *text)
{
	_Static_assert(sizeof(text->s) >= PATH_MAX, "realpath() needs that much");

	if (!realpath(ROOTED(d, path), text->s))
		text->s[0] = '\0';
	return text->s;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

struct folder read_folder(const struct doctor *d, const char *path)
{
	struct folder folder = { 0 };
	int count = scandir(ROOTED(d, path), &folder.entries, is_visible, alphasort);

	folder.count = MAX(count, 0);
	return folder;
}

void folder_free(struct folder *folder)
{
	for (int i = 0; i < folder->count; i++)
		free(folder->entries[i]);
	free(folder->entries);
}

bool mentions(const struct doctor *d, const char *path, const char *word)
{
	autoclose int fd = open_file(d, path);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	char line[PATH_MAX];
	bool found = false;

	if (!file)
		return false;
	take_fd(&fd);
	while (!found && fgets(line, sizeof(line), file))
		found = strstr(line, word);
	fclose(file);
	return found;
}

bool daemon_maps(const struct doctor *d, const char *word)
{
	return *d->daemon && mentions(d, PATH("%s/maps", d->daemon), word);
}

/* The capabilities of a user namespace do not lift the host's limits. */
bool is_capable(const struct doctor *d, const char *process, int capability)
{
	struct text text;
	const char *map = read_text(d, PATH("%s/uid_map", process), &text);

	if (map[0] && !strstr(map, " 4294967295"))
		return false;
	read_field(d, PATH("%s/status", process), "CapEff:", &text);
	return strtoull(text.s, NULL, 16) >> capability & 1;
}

const char *rdma_driver(const struct doctor *d, const char *device, struct text *text)
{
	const char *slash = strrchr(
		resolve(d, PATH("/sys/class/infiniband/%s/device/driver", device), text), '/');

	return slash ? slash + 1 : "";
}
