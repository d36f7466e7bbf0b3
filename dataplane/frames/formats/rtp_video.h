/* The pictures of ST 2110-20. Both calls take a study that holds only the stream's own packets. */
#pragma once

#include "dataplane/frames/kind.h"

enum {
	KEY_BY = KEY_OWN,
	KEY_TYPE,
	KEY_SSRC,
	KEY_PAYLOAD,
	KEY_WIDTH,
	KEY_HEIGHT,
	KEY_DEPTH,
	KEY_PGROUP,
	KEY_PERIOD,
	RTP_KEYS,
};

bool rtp_is_video(const struct study *study);

/* Returns as format_learn() does. */
int rtp_learn_video(struct format *format, struct study *study);
