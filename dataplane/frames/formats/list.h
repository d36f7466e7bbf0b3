/*
 * Every format. NAME.h has `struct NAME_parser` and NAME_parse(), which returns a verdict and gives
 * the channel by its id. NAME.c has `NAME_kind`: see kind.h.
 */
#pragma once

#include "dataplane/frames/formats/custom.h"
#include "dataplane/frames/formats/raw.h"
#include "dataplane/frames/formats/rtp.h"
#include "dataplane/frames/formats/spead.h"
#include "dataplane/frames/formats/vdif.h"
#include "dataplane/frames/formats/vita49.h"

/* Data that resembles several is taken for the first, so the most distinctive header leads. */
#define FORMATS(X) X(spead) X(vdif) X(vita49) X(rtp) X(custom) X(raw)
