#include "drivers/net/group.h"

int group_join(int fd, unsigned iface, const struct gpudx_address *group,
	       const struct gpudx_address *source, struct error *error)
{
	struct group_source_req join = { .gsr_interface = iface };
	int level = address_is_v4(group) ? SOL_IP : SOL_IPV6, r;
	char text[ADDRESS_TEXT_ROOM];

	/* A group_req is the first two members of a group_source_req. */
	address_to_sockaddr(group, (union sockaddr_ip *)&join.gsr_group);
	if (source) {
		address_to_sockaddr(source, (union sockaddr_ip *)&join.gsr_source);
		r = setsockopt(fd, level, MCAST_JOIN_SOURCE_GROUP, &join, sizeof(join));
	} else {
		r = setsockopt(fd, level, MCAST_JOIN_GROUP, &join, sizeof(struct group_req));
	}
	if (r < 0 && errno == ENODEV)
		return fail(error, ENODEV,
			    "no route to the group %s: name an interface with ?iface=",
			    address_format(group, text));
	return r < 0 ? fail_errno(error, "cannot join %s", address_format(group, text)) : 0;
}
