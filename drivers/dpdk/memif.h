#pragma once

/*
 * A net_memif server cannot start over the socket file that its last run left. If `devargs` names
 * such a server, this removes the file, unless it is no socket or someone listens on it.
 */
void memif_remove_stale_socket(const char *devargs);
