#include "daemon/fdstore.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

#include "common/text.h"
#include "daemon/log.h"

/* All names come back in one variable, which the kernel limits to 128 KiB: so they are short. */
#define MOST_FDS 12000
#define NAME_ROOM 16
#define SETTLE_US 5000000

static struct heirloom {
	struct kept kept; /* zeros for a name that is not ours */
	char *name;
	int fd; /* -1 once taken */
} * inherited;
static size_t inherited_count;
static uint64_t capacity, held;

static const char *name_of(const struct kept *kept, char name[NAME_ROOM])
{
	char *at = name + NAME_ROOM - 1;
	uint64_t id = kept->id;

	*at = '\0';
	do
		*--at = "0123456789abcdefghijklmnopqrstuvwxyz"[id % 36];
	while (id /= 36);
	*--at = (char)kept->kind;
	return at;
}

static struct kept parse_name(const char *name)
{
	struct kept kept = { (uint8_t)name[0], *name ? strtoull(name + 1, NULL, 36) : 0 };
	char again[NAME_ROOM];

	return *name && strcmp(name_of(&kept, again), name) == 0 ? kept : (struct kept){ 0 };
}

static int compare(const void *left, const void *right)
{
	const struct kept *a = left, *b = right;

	if (a->kind != b->kind)
		return a->kind < b->kind ? -1 : 1;
	return (a->id > b->id) - (a->id < b->id);
}

int fdstore_init(struct error *error)
{
	const char *size = getenv("FDSTORE");
	autofree char **names = NULL;
	int count = sd_listen_fds_with_names(true, &names);

	if (count < 0)
		return fail(error, -count, "cannot take over LISTEN_FDS: %s", strerror(-count));
	inherited = calloc((size_t)count + 1, sizeof(*inherited));
	if (!inherited)
		return fail_errno(error, "cannot take over LISTEN_FDS");
	for (int i = 0; i < count; i++)
		inherited[i] = (struct heirloom){ parse_name(names[i]), names[i],
						  SD_LISTEN_FDS_START + i };
	/* A socket unit's listener comes first, under a name that may read as one of ours. */
	if (count && inherited->kept.kind != KEPT_LISTENER &&
	    sd_is_socket(inherited->fd, AF_UNSPEC, 0, true) > 0)
		inherited->kept = (struct kept){ 0 };
	inherited_count = (size_t)count;
	qsort(inherited, inherited_count, sizeof(*inherited), compare);

	if (size && getenv("NOTIFY_SOCKET") && text_to_number(size, UINT64_MAX, &capacity))
		capacity = MIN(capacity, MOST_FDS);
	return 0;
}

uint64_t fdstore_capacity(void)
{
	return capacity;
}

int fdstore_put(struct kept *kept, enum kept_kind kind, uint64_t id, int fd, struct error *error)
{
	struct kept place = { kind, id };
	char name[NAME_ROOM], message[64];
	int r = -EDQUOT;

	if (!capacity)
		return 0;
	/* FDPOLL=0, or an ICMP error on a socket would make systemd drop it. */
	snprintf(message, sizeof(message), "FDSTORE=1\nFDPOLL=0\nFDNAME=%s", name_of(&place, name));
	/* A full store drops descriptors without a word, so we count for it. */
	if (__atomic_add_fetch(&held, 1, __ATOMIC_RELAXED) <= capacity)
		r = sd_pid_notify_with_fds(0, false, message, &fd, 1);
	if (r >= 0) {
		*kept = place;
		return 0;
	}
	__atomic_sub_fetch(&held, 1, __ATOMIC_RELAXED);
	if (r == -EDQUOT)
		return fail(error, EDQUOT,
			    "the daemon's descriptor store is full at %" PRIu64
			    ": close other queues, regions or connections",
			    capacity);
	return fail(error, -r, "the daemon cannot reach its descriptor store: %s", strerror(-r));
}

static void remove_name(const char *name)
{
	int r = -1;

	/* It needs a socket, and another thread may hold the last descriptor for a moment. */
	for (int tries = 0; capacity && r < 0 && tries < 10; tries++) {
		r = sd_notifyf(false, "FDSTOREREMOVE=1\nFDNAME=%s", name);
		if (r < 0)
			usleep(10000);
	}
	if (capacity && r < 0)
		log_line(LOG_WARNING, "%s stays in the descriptor store: %s", name, strerror(-r));
}

void fdstore_forget(struct kept *kept)
{
	char name[NAME_ROOM];

	if (!kept->kind)
		return;
	remove_name(name_of(kept, name));
	__atomic_sub_fetch(&held, 1, __ATOMIC_RELAXED);
	*kept = (struct kept){ 0 };
}

void fdstore_settle(void)
{
	if (capacity)
		sd_notify_barrier(false, SETTLE_US);
}

/* The first that is not below `kept`. */
static struct heirloom *find(struct kept kept)
{
	size_t low = 0, high = inherited_count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare(&inherited[middle], &kept) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return &inherited[low];
}

int fdstore_take(struct kept *kept, enum kept_kind kind, uint64_t id)
{
	struct heirloom *h = find((struct kept){ kind, id });

	if (h->kept.kind != kind || h->kept.id != id || h->fd < 0)
		return -1;
	*kept = h->kept;
	__atomic_add_fetch(&held, 1, __ATOMIC_RELAXED);
	return take_fd(&h->fd);
}

int fdstore_take_activated(void)
{
	for (struct heirloom *h = inherited; h < inherited + inherited_count; h++)
		if (h->fd >= 0 && h->kept.kind != KEPT_LISTENER &&
		    sd_is_socket_unix(h->fd, SOCK_SEQPACKET, true, NULL, 0) > 0)
			return take_fd(&h->fd);
	return -1;
}

uint64_t fdstore_next(enum kept_kind kind, uint64_t after)
{
	if (after == UINT64_MAX)
		return 0;
	for (struct heirloom *h = find((struct kept){ kind, after + 1 }); h->kept.kind == kind; h++)
		if (h->fd >= 0)
			return h->kept.id;
	return 0;
}

void fdstore_sweep(void)
{
	for (struct heirloom *h = inherited; h < inherited + inherited_count; h++) {
		if (h->fd >= 0)
			remove_name(h->name);
		close_fd(&h->fd);
		free(h->name);
	}
	free(inherited);
	inherited = NULL;
	inherited_count = 0;
}
