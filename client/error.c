#include "client/client.h"

struct error *last_error(void)
{
	static _Thread_local struct error error;

	return &error;
}

/* A status is described on demand: polling ends in -ETIMEDOUT millions of times a second. */
int fail_with_status(int status)
{
	struct error *error = last_error();

	error->code = -status;
	error->message[0] = '\0';
	return status;
}

const char *gpudx_last_error(void)
{
	const struct error *error = last_error();

	return error->message[0] ? error->message : gpudx_strerror(-error->code);
}

int gpudx_set_error(int status, const char *message)
{
	/* The message may be the last error itself. */
	struct error error;

	error_set(&error, -status, "%s", message);
	*last_error() = error;
	return status;
}

const char *gpudx_strerror(int status)
{
	switch (status) {
	case -ETIMEDOUT:
		return "the wait timed out";
	case -ECANCELED:
		return "the queue was stopped";
	case -ESHUTDOWN:
		return "the daemon was stopped";
	case -ECONNRESET:
		return "the daemon has gone: start gpudxd and connect again";
	case -ECONNABORTED:
		return "this tenant was evicted";
	case -EACCES:
		return "a new policy forbids this queue: 'gpudxctl queues' names the rule";
	case -ENETRESET:
		return "the queue did not survive a restart of the daemon: call "
		       "gpudx_queue_reopen()";
	case -EPROTO:
		return "this process damaged the queue's ring: look for a stray write, or a packet "
		       "given back twice";
	case -EIO:
		return "the device failed: see the daemon's log";
	case -ENODATA:
		return "the file has ended";
	case -EBADMSG:
		return "the file is cut short or damaged";
	case -ENOMSG:
		return "the file has no such flow";
	case -EMSGSIZE:
		return "a packet is larger than the queue takes";
	case -EBADF:
		return "a place names nothing, or memory on the wrong side";
	case -ERANGE:
		return "the bytes do not all lie in the region";
	case -EPERM:
		return "the key lacks the right for this operation";
	case -EKEYREVOKED:
		return "the owner has withdrawn the region";
	case -ENOTCONN:
		return "the peer has disconnected";
	case -EHOSTUNREACH:
		return "a peer died, or the link to it failed";
	case -ETIME:
		return "a typed transfer, or a call in stream order, timed out";
	case -EBADE:
		return "an exchange's sends and receives differ in their sizes, or its ends in "
		       "their windows";
	case -EAGAIN:
		return "the call would have had to wait";
	case -EINVAL:
		return "the call does not suit this queue's direction, asks for no packets, or "
		       "has a misplaced signal";
	default:
		return status < 0 ? "unknown error" : "no error";
	}
}

const char *gpudx_version(void)
{
	return GPUDX_VERSION;
}
