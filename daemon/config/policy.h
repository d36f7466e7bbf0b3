/* What one user may do. Pure functions: the caller keeps count of what is in use. */
#pragma once

#include "daemon/config/config.h"

struct identity {
	uid_t uid;
	const gid_t *gids; /* the primary group and the others, in any order */
	size_t gid_count;
};

struct origin {
	uint32_t line;              /* 0 for a default */
	char section[SECTION_ROOM]; /* for a default, the section that admitted the user */
};

/* Points to nothing, so it may be copied and outlives its configuration. */
struct policy {
	uid_t uid;
	bool admitted;
	bool administrator; /* root or the daemon's own user, even if a section limits them */
	struct rules rules; /* allow nothing unless admitted */
	struct origin origins[RULES];
	struct port_range picked_ports;
	char file[128]; /* the end of the path, if that is longer */
};

void policy_resolve(const struct config *config, const struct identity *who, uid_t daemon_uid,
		    struct policy *ret);

/* These return 0, or -EACCES with a sentence that names the file, line, section and rule. */
int policy_check_admission(const struct policy *policy, struct error *error);
int policy_check_destination(const struct policy *policy, const struct gpudx_address *peer,
			     struct error *error);
int policy_check_device(const struct policy *policy, const char *device, struct error *error);
int policy_check_raw_device(const struct policy *policy, const char *device, struct error *error);

/*
 * A port to listen on. Port 0 passes only if `ports` covers all that the kernel picks from, so the
 * port that a queue got may be checked again later like any other.
 */
int policy_check_port(const struct policy *policy, uint32_t port, struct error *error);

/* The same for a port whose stream other users may take too. */
int policy_check_fanout(const struct policy *policy, uint32_t port, struct error *error);

/*
 * For queues, host_memory, gpu_memory and connections: returns 0 if the user, who holds `used`, may
 * take `more`, and otherwise -EDQUOT with such a sentence.
 */
int policy_check_quota(const struct policy *policy, enum rule rule, uint64_t used, uint64_t more,
		       struct error *error);
