/* frames: packets assembled into frames and converted, from memory and from the network. */
#include "frames.h"

#include <stdio.h>
#include <sys/param.h>

#include "bench.h"

const char *signal_format(const struct signal *signal)
{
	static char text[160];
	uint32_t last = signal->channels - 1;

	if (signal->wire == WIRE_VDIF)
		snprintf(text, sizeof(text), "vdif,channels=0-%u,rate=%u", last, VDIF_RATE);
	else if (signal->wire == WIRE_VITA49)
		snprintf(text, sizeof(text), "vita49,channels=0-%u,rate=%u,bits=%u", last,
			 VITA49_RATE, signal->bits);
	else
		snprintf(text, sizeof(text),
			 "spead,channel=0x4101,channels=0-%u,time=0x1600,period=%u,bits=%u", last,
			 SPEAD_TICKS, signal->bits);
	return text;
}

uint32_t signal_steps(const struct signal *signal)
{
	uint64_t step_bytes = (uint64_t)signal_step_packets(signal) * signal->payload;

	return (uint32_t)MAX(1, (settings.frame + step_bytes / 2) / step_bytes);
}

#define SIGNAL(wire, payload, bits, convert, ...)                                                  \
	(&(const struct signal){ wire, payload, bits, GPUDX_SAMPLE_##convert, __VA_ARGS__ })
#define VDIF(payload, bits, convert) SIGNAL(WIRE_VDIF, payload, bits, convert, 8, 1, false)
#define DISTURBED(payload) SIGNAL(WIRE_VDIF, payload, 8, F16, 8, 1, true)
#define VITA49(payload, bits, convert) SIGNAL(WIRE_VITA49, payload, bits, convert, 1, 1, false)
#define SPEAD(payload, convert, channels, parts)                                                   \
	SIGNAL(WIRE_SPEAD, payload, 8, convert, channels, parts, false)

static const struct bench_case cases[] = {
	{ "frames/gpu-256", frames_from_gpu, VDIF(256, 8, F16) },
	{ "frames/gpu-256-raw", frames_from_gpu, VDIF(256, 8, RAW) },
	{ "frames/gpu-256-lossy", frames_from_gpu, DISTURBED(256) },
	{ "frames/gpu-1k", frames_from_gpu, VDIF(1024, 8, F16) },
	{ "frames/gpu-1k-raw", frames_from_gpu, VDIF(1024, 8, RAW) },
	{ "frames/gpu-1k-lossy", frames_from_gpu, DISTURBED(1024) },
	{ "frames/gpu-1k-spead", frames_from_gpu, SPEAD(1024, F16, 16, 16) },
	{ "frames/gpu-8k", frames_from_gpu, VDIF(8192, 8, F16) },
	{ "frames/gpu-8k-raw", frames_from_gpu, VDIF(8192, 8, RAW) },
	{ "frames/gpu-8k-2bit", frames_from_gpu, VDIF(8192, 2, F16) },
	{ "frames/gpu-8k-4bit", frames_from_gpu, VDIF(8192, 4, I8) },
	{ "frames/gpu-8k-12bit", frames_from_gpu, VITA49(8196, 12, F16) }, /* whole samples */
	{ "frames/gpu-8k-16bit", frames_from_gpu, VITA49(8192, 16, F32) },
	{ "frames/pinned-256", frames_from_pinned, VDIF(256, 8, F16) },
	{ "frames/pinned-1k", frames_from_pinned, VDIF(1024, 8, F16) },
	{ "frames/pinned-8k", frames_from_pinned, VDIF(8192, 8, F16) },
	{ "frames/torch", frames_to_torch, VDIF(8192, 8, RAW) },
	{ "frames/spead2-1472", frames_against_spead2, SPEAD(1376, RAW, 1, 768) },
	{ "frames/spead2-8k", frames_against_spead2, SPEAD(8192, RAW, 1, 128) },
};

const struct benchmark frames_benchmark = {
	"frames",
	"streams assembled and converted; against copies, bare sockets and spead2",
	cases,
	ARRAY_SIZE(cases),
};
