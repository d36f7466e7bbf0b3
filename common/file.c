#include "common/file.h"

#include <fcntl.h>

#include "common/util.h"

ssize_t file_read(const char *path, char *buffer, size_t room)
{
	/* Opening a FIFO that nobody writes would hang. Reading a pipe may wait. */
	autoclose int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
	size_t size = 0;

	if (fd < 0 || fcntl(fd, F_SETFL, 0) < 0)
		return -errno;
	while (size < room) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, buffer + size, room - size));

		if (got < 0)
			return -errno;
		if (got == 0)
			break;
		size += (size_t)got;
	}
	return (ssize_t)size;
}
