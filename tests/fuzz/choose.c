#include "choose.h"

#include "proto/wire.h"

#define TEXT_ROOM 600

/* Mostly the default or a small one. */
static uint64_t choose_number(struct input *in)
{
	uint32_t how = below(in, 8);

	if (how < 4)
		return 0;
	if (how == 4)
		return take(in, 8);
	return (UINT64_C(1) << below(in, how == 5 ? 64 : 20)) - below(in, 2);
}

static size_t choose_text(struct input *in, char text[TEXT_ROOM])
{
	size_t size = below(in, 256);

	size = size < 250 ? size % 80 : TEXT_ROOM - 1;
	take_bytes(in, text, size);
	text[size] = '\0';
	return size;
}

static void choose_url(struct input *in, char url[TEXT_ROOM])
{
	static const char *const hosts[] = { "127.0.0.1", "0.0.0.0",   "[::1]",    "[::]",
					     "239.1.1.1", "[ff3e::1]", "192.0.2.1" };
	static const char *const ports[] = { "5000", "0", "5001", "80" };
	static const char *const options[] = { "",        "",      "share=on", "gro=off",
					       "gso=off", "ttl=2", "iface=lo", "source=127.0.0.1" };
	const char *host = hosts[below(in, ARRAY_SIZE(hosts))];
	const char *port = ports[below(in, ARRAY_SIZE(ports))];
	const char *first = options[below(in, ARRAY_SIZE(options))];
	uint32_t how = below(in, 8);

	if (how == 7)
		choose_text(in, url);
	else if (how == 6)
		url[0] = '\0';
	else
		snprintf(url, TEXT_ROOM, "udp://%s:%s?%s&%s", host, port, first,
			 how == 5 ? "iface=lo" : "");
}

static void choose_queue(struct input *in, const struct ids *latest, Gpudx__V1__OpenQueue *q)
{
	uint32_t flags = below(in, 256), rare = below(in, 32);

	q->direction = rare == 1 ? 3 : flags & 1;
	q->memory = rare == 2 ? 2 : flags >> 1 & 1;
	q->from = flags & 4 ? latest->queue - (flags >> 3 & 1) : 0;
	q->ring_version = rare == 3 ? 2 : 1;
	q->require_direct = rare == 4;
	q->busy_poll = rare == 5;
	q->ring_bytes = 256 * KiB;
	choose_url(in, q->url);
	if (rare >= 20) {
		q->direction = GPUDX__V1__DIRECTION__RMA;
		q->memory = rare == 20;
		q->from = rare == 21 ? q->from : 0;
		if (rare != 22)
			snprintf(q->url, TEXT_ROOM, "rma://%s", rare == 23 ? "near" : "");
	}
	if (flags >> 6 != 3)
		return;
	q->channels = (uint32_t)choose_number(in);
	q->peer_timeout_ns = choose_number(in) * GPUDX_MS;
	q->slots = (uint32_t)choose_number(in);
	q->max_packet = (uint32_t)choose_number(in);
	q->ring_bytes = choose_number(in);
	q->near_cpu = (uint32_t)choose_number(in);
}

static void choose_call(struct input *in, const struct ids *latest, Gpudx__V1__RmaCall *call)
{
	call->queue = below(in, 8) < 7 ? latest->rma_queue : latest->queue;
	call->kind = below(in, 11);
	call->peer = (uint32_t)choose_number(in);
	call->place = latest->places[below(in, ARRAY_SIZE(latest->places))] + choose_number(in);
	call->region = latest->region - below(in, 2);
	call->size = 1 + choose_number(in);
	call->rights = 8 - below(in, 9);
	call->blob = (ProtobufCBinaryData){ sizeof(struct gpudx_blob) - (below(in, 16) == 15),
					    (uint8_t *)&latest->blobs[below(in, 2)] };
}

/* Chance would seldom get so far. */
static size_t set_up(const struct ids *latest, uint8_t *message)
{
	static const Gpudx__V1__RmaCall__Kind kinds[SET_UP_STEPS] = {
		[1] = GPUDX__V1__RMA_CALL__KIND__OFFER, GPUDX__V1__RMA_CALL__KIND__CONNECT,
		GPUDX__V1__RMA_CALL__KIND__ATTACH,      GPUDX__V1__RMA_CALL__KIND__EXPORT,
		GPUDX__V1__RMA_CALL__KIND__IMPORT,      GPUDX__V1__RMA_CALL__KIND__MAPPED,
	};
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__CreateRegion region = GPUDX__V1__CREATE_REGION__INIT;
	Gpudx__V1__RmaCall call = GPUDX__V1__RMA_CALL__INIT;

	call.queue = latest->rma_queue;
	call.kind = kinds[latest->set_up];
	call.place = latest->places[0];
	call.region = latest->region;
	call.size = region.size = 100;
	call.rights = GPUDX_RMA_ALL;
	call.blob = (ProtobufCBinaryData){ sizeof(struct gpudx_blob), (uint8_t *)latest->blobs };
	request.serial = 1;
	if (latest->set_up) {
		request.kind_case = GPUDX__V1__REQUEST__KIND_RMA_CALL;
		request.rma_call = &call;
	} else {
		request.kind_case = GPUDX__V1__REQUEST__KIND_CREATE_REGION;
		request.create_region = &region;
	}
	return gpudx__v1__request__pack(&request, message);
}

static size_t choose_whole(struct input *in, const struct ids *latest, uint8_t *message)
{
	Gpudx__V1__Request request = GPUDX__V1__REQUEST__INIT;
	Gpudx__V1__Hello hello = GPUDX__V1__HELLO__INIT;
	Gpudx__V1__OpenQueue queue = GPUDX__V1__OPEN_QUEUE__INIT;
	Gpudx__V1__CreateRegion region = GPUDX__V1__CREATE_REGION__INIT;
	Gpudx__V1__Empty empty = GPUDX__V1__EMPTY__INIT;
	Gpudx__V1__Page page = GPUDX__V1__PAGE__INIT;
	Gpudx__V1__Id id = GPUDX__V1__ID__INIT;
	Gpudx__V1__RmaCall call = GPUDX__V1__RMA_CALL__INIT;
	uint32_t kind = below(in, 24);
	char text[TEXT_ROOM] = "";

	request.serial = 1 + below(in, 256);
	request.kind_case = kind >= 2 && kind <= 13 ? kind : GPUDX__V1__REQUEST__KIND_OPEN_QUEUE;
	if (kind >= 17)
		request.kind_case = GPUDX__V1__REQUEST__KIND_RMA_CALL;
	switch (request.kind_case) {
	case GPUDX__V1__REQUEST__KIND_RMA_CALL:
		choose_call(in, latest, &call);
		request.rma_call = &call;
		break;
	case GPUDX__V1__REQUEST__KIND_HELLO:
		hello.name = (ProtobufCBinaryData){ choose_text(in, text), (uint8_t *)text };
		request.hello = &hello;
		break;
	case GPUDX__V1__REQUEST__KIND_OPEN_QUEUE:
		queue.url = text;
		choose_queue(in, latest, &queue);
		request.open_queue = &queue;
		break;
	case GPUDX__V1__REQUEST__KIND_CREATE_REGION:
		region.memory = below(in, 8) / 3;
		region.size = choose_number(in);
		region.gpu_uuid = (ProtobufCBinaryData){ 16 - below(in, 2), (uint8_t *)text };
		request.create_region = &region;
		break;
	case GPUDX__V1__REQUEST__KIND_GET_QUEUE:
	case GPUDX__V1__REQUEST__KIND_CLOSE_QUEUE:
		id.id = latest->queue - below(in, 4);
		request.get_queue = &id;
		break;
	case GPUDX__V1__REQUEST__KIND_DESTROY_REGION:
		id.id = latest->region - below(in, 4);
		request.destroy_region = &id;
		break;
	case GPUDX__V1__REQUEST__KIND_EVICT:
		id.id = latest->tenant - below(in, 4);
		request.evict = &id;
		break;
	case GPUDX__V1__REQUEST__KIND_LIST_TENANTS:
	case GPUDX__V1__REQUEST__KIND_LIST_QUEUES:
		page.after = choose_number(in);
		request.list_tenants = &page;
		break;
	default:
		request.get_status = &empty;
	}
	return gpudx__v1__request__pack(&request, message);
}

size_t choose_request(struct input *in, const struct ids *latest, uint8_t message[2048])
{
	uint32_t how = below(in, 16), at;
	size_t size;

	if (latest->set_up < latest->set_up_end)
		return set_up(latest, message);
	if (how == 15) {
		size = 1 + below(in, 64);
		take_bytes(in, message, size);
		return size;
	}
	size = choose_whole(in, latest, message);
	if (how == 14) {
		at = below(in, size);
		message[at] = (uint8_t)take(in, 1);
	}
	return size;
}
