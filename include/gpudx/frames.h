/*
 * Streams: the packets of one or more rx queues, assembled into whole arrays and converted.
 *
 * A stream is a grid of *cells*: one for each time *step* of each *channel*. A cell is a packet's
 * payload, a SPEAD heap or a picture. A *frame* is a fixed number of steps of all channels.
 *
 * All work happens inside gpudx_stream_next(), so the queues' rings hold what arrives between two
 * calls. One thread at a time may call it. The conventions of <gpudx/gpudx.h> apply.
 */
#ifndef GPUDX_FRAMES_H
#define GPUDX_FRAMES_H

#include <gpudx/gpudx.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct gpudx_stream;

/* What samples are converted to. Integers keep a wider sample's high bits. */
enum gpudx_sample {
	GPUDX_SAMPLE_RAW, /* the bytes as they were sent */
	GPUDX_SAMPLE_I8,
	GPUDX_SAMPLE_I16,
	GPUDX_SAMPLE_F16,
	GPUDX_SAMPLE_BF16,
	GPUDX_SAMPLE_F32,
};

/* Zero means the default in every field but `size` and `format`. */
struct gpudx_stream_options {
	size_t size;        /* sizeof this struct */
	const char *format; /* "NAME[,KEY=VALUE...]", such as "vdif,rate=1600" */
	uint32_t memory;    /* enum gpudx_memory: where frames are assembled */
	uint32_t convert;   /* enum gpudx_sample */
	uint32_t steps;  /* in a frame; default: about 1 MiB of payload, or one picture or heap */
	uint32_t window; /* frames open at once; default: 4, or more if they are small */
	uint64_t deadline_ns; /* a frame waits this long for its next packet; default 100 ms */
	uint64_t pool_bytes;  /* for all frames, open or on loan; default 1 GiB, taken as needed */
};

#define GPUDX_FRAME_MAX_AXES 8

enum gpudx_frame_flags {
	GPUDX_FRAME_WHOLE = 1 << 0,   /* nothing between `begin` and `end` is missing */
	GPUDX_FRAME_RESTART = 1 << 1, /* the sender started over, and so does `step` */
	GPUDX_FRAME_MARKED = 1 << 2,  /* RTP: a packet had the marker bit */
	GPUDX_FRAME_ON_GPU = 1 << 3,
};

/* Made by the library, which may add fields at the end. What did not arrive reads as zeros. */
struct gpudx_frame {
	void *data; /* in C order; a device pointer with GPUDX_FRAME_ON_GPU */
	uint64_t bytes;
	/* Channel, time, what the format adds, and 2 for complex samples unless dtype is "<c8". */
	int64_t shape[GPUDX_FRAME_MAX_AXES];
	uint32_t axes;
	uint32_t flags;    /* enum gpudx_frame_flags */
	const char *dtype; /* as NumPy writes it: "|u1", ">i2", "<f4", "<c8"; bf16 is "<V2" */
	int32_t device;    /* the GPU's ordinal, or -1 */

	/* mask[channels][steps][parts], in host memory: 1 where a part of a cell came whole. */
	uint32_t channels, steps, parts;
	const uint8_t *mask;
	const uint32_t *channel_ids; /* each channel's number in the stream */
	const uint32_t *part_sizes;  /* RTP by timestamp: each packet's payload bytes; else NULL */

	/* The stream ran over steps [begin, end) of this frame: all, unless it paused or ended. */
	uint32_t begin, end;
	uint64_t step;       /* of this frame's start, counted from the stream's */
	uint64_t lost_steps; /* just before `begin`, and in no frame because nothing of them came */
	uint64_t timestamp;  /* of the frame's start, on the format's own clock or counter */
	uint64_t time_ns;    /* the same since 1970, or 0 if the format does not say */
};

/*
 * Takes packets from `count` queues, at most 64, which nothing else may read and which must outlive
 * the stream. With none, packets come from gpudx_stream_feed().
 */
int gpudx_stream_open(struct gpudx_queue *const *queues, unsigned count,
		      const struct gpudx_stream_options *options, struct gpudx_stream **ret);

/* Frames on loan stay valid until they are released. Takes NULL. */
void gpudx_stream_close(struct gpudx_stream *stream);

/*
 * Lends the next frame, finished and so ready for any CUDA stream. Besides the statuses of a
 * queue's waits, which come after all frames that are left, it can fail with:
 *   -EAGAIN   all that was fed has been read: feed more, or finish
 *   -ENODATA  the stream has ended
 *   -EINVAL   the packets are not of this format, or a key is missing; final
 *   -ENOBUFS  frames on loan fill `pool_bytes`: release some
 */
int gpudx_stream_next(struct gpudx_stream *stream, const struct gpudx_frame **ret,
		      uint64_t timeout_ns);

/*
 * Hands a stream without queues `count` packets of `size` bytes, `stride` apart, in host memory or,
 * if the frames are there too, in GPU memory. They must stay unchanged until gpudx_stream_next()
 * returns -EAGAIN.
 */
int gpudx_stream_feed(struct gpudx_stream *stream, const void *packets, size_t size, size_t stride,
		      size_t count);

/* Ends the stream after `packets` packets in all; 0 ends it now. The open frames are still lent. */
void gpudx_stream_finish(struct gpudx_stream *stream, uint64_t packets);

/* Gives a frame back, from any thread. No kernel may still use it. Takes NULL. */
void gpudx_frame_release(const struct gpudx_frame *frame);

/*
 * The same, once the work that is now queued on `cuda_stream` has finished, or with NULL that on
 * every stream of the frame's context. It does not wait.
 */
void gpudx_frame_release_after(const struct gpudx_frame *frame, void *cuda_stream);

/* Once the stream has ended, packets = placed + duplicate + late + ignored + malformed. */
struct gpudx_stream_stats {
	size_t size; /* sizeof this struct */
	uint64_t packets;
	uint64_t bytes;
	uint64_t placed;
	uint64_t duplicate;
	uint64_t late;      /* its frame had closed without it, or had left the window */
	uint64_t ignored;   /* not data: context, descriptors, marked invalid, another channel */
	uint64_t malformed; /* not of this format or geometry, or with a wild time */
	uint64_t frames;    /* closed so far */
	uint64_t missing;   /* packets that never came, between the first and the last */
	uint64_t restarts;
	uint64_t unknown_channel; /* of `ignored` */
	uint64_t wild;            /* of `malformed` */
	uint32_t memory;          /* GPUDX_MEMORY_HOST or GPUDX_MEMORY_GPU */
	uint32_t window;          /* frames; 0 until the geometry is known */
	/* The format with every key that has been learned; valid until the stream's next call. */
	const char *format;
};

/* Cheap. Not beside gpudx_stream_next(). */
int gpudx_stream_get_stats(const struct gpudx_stream *stream, struct gpudx_stream_stats *stats);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
