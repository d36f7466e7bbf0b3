/* The keys of a [device] with `driver = dpdk`. */
#include "common/text.h"
#include "drivers/dpdk/dpdk.h"

#define DEFAULT_DESCRIPTORS 4096
#define MIN_DESCRIPTORS 64
#define MAX_DESCRIPTORS 32768
#define MIN_MTU 1280
#define MAX_MTU (SORTER_MAX_FRAME - ETHERNET_BYTES - VLAN_BYTES)

static int check_range(const char *value, uint64_t least, uint64_t most, struct error *error)
{
	uint64_t number;

	if (!text_to_number(value, most, &number) || number < least)
		return fail(error, EINVAL, "'%s' is not a number from %" PRIu64 " to %" PRIu64,
			    value, least, most);
	return 0;
}

static int check_port(const char *value, struct error *error)
{
	if (strpbrk(value, " \t"))
		return fail(error, EINVAL,
			    "'%s' has a blank; write 0000:3b:00.0, or net_ring0,KEY=VALUE", value);
	return 0;
}

static int check_address(const char *value, struct error *error)
{
	struct prefix list[MAX_PREFIXES];

	return prefixes_parse(value, list, error) < 0 ? error_result(error) : 0;
}

static int check_mtu(const char *value, struct error *error)
{
	return check_range(value, MIN_MTU, MAX_MTU, error);
}

static int check_queues(const char *value, struct error *error)
{
	return check_range(value, 1, MAX_SHARED_QUEUES, error);
}

static int check_descriptors(const char *value, struct error *error)
{
	if (check_range(value, MIN_DESCRIPTORS, MAX_DESCRIPTORS, error) < 0)
		return error_result(error);
	if (!powerof2(strtoul(value, NULL, 10)))
		return fail(error, EINVAL, "%s is not a power of two", value);
	return 0;
}

/* Takes NULL for the default, and returns -1 for a bad value. */
static int steering_of(const char *value)
{
	static const char *const names[] = { [STEERING_AUTO] = "auto",
					     [STEERING_RESTART] = "restart",
					     [STEERING_DEDICATED] = "dedicated",
					     [STEERING_OFF] = "off" };

	for (int i = 0; i < (int)ARRAY_SIZE(names); i++)
		if (!value || strcasecmp(value, names[i]) == 0)
			return i;
	return -1;
}

static int check_steering(const char *value, struct error *error)
{
	if (steering_of(value) < 0)
		return fail(error, EINVAL, "'%s' is not auto, restart, dedicated or off", value);
	return 0;
}

const struct driver_key dpdk_keys[] = {
	{ "port", check_port },
	{ "address", check_address },
	{ "mtu", check_mtu },
	{ "shared_queues", check_queues },
	{ "descriptors", check_descriptors },
	{ "steering", check_steering },
	{ "eal", NULL },
	{ 0 },
};

int dpdk_check(const struct device *device, struct error *error)
{
	if (!device_setting(device, "port"))
		return fail(error, EINVAL, "the driver dpdk needs a line such as '%s'",
			    "port = 0000:3b:00.0");
	if (!*device->interface)
		return fail(
			error, EINVAL,
			"the driver dpdk needs an interface: a name for its TAP, or the NIC's own");
	if (dpdk_spec(device).steering == STEERING_DEDICATED && dpdk_spec(device).queues > 1)
		return fail(error, EINVAL,
			    "a dedicated port has one rx queue: leave 'shared_queues' out");
	return 0;
}

static uint16_t number_of(const struct device *device, const char *key, uint16_t otherwise)
{
	const char *value = device_setting(device, key);

	return value ? (uint16_t)strtoul(value, NULL, 10) : otherwise;
}

struct port_spec dpdk_spec(const struct device *device)
{
	return (struct port_spec){
		.devargs = device_setting(device, "port"),
		.interface = device->interface,
		.steering = steering_of(device_setting(device, "steering")),
		.mtu = number_of(device, "mtu", 0),
		.queues = number_of(device, "shared_queues", 1),
		.descriptors = number_of(device, "descriptors", DEFAULT_DESCRIPTORS),
	};
}
