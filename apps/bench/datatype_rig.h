/* A layout set up on the device, and the ways to check and time what moves it. */
#pragma once

#include "datatype_device.h"
#include "datatype_layouts.h"
#include "report.h"

enum direction {
	PACK,
	UNPACK,
};

/* Only one exists at a time: they share their memory. */
struct rig {
	struct layout *layout;
	struct gpudx_view view;
	char *packed;
	enum direction direction;
	struct sweep sweep;
	size_t buffer_room, packed_room;
};

const struct device *device(void);

/* The knob's value, or more on the host. */
unsigned shrink(void);

/* The caller frees the type. */
struct gpudx_type *recipe_commit(const struct recipe *recipe);

/* Takes the layout, and the committed `type` that its recipe gives: NULL to have that made. */
struct rig rig_open(struct layout *layout, struct gpudx_type *type, bool pinned);
void rig_close(struct rig *rig);

/* Actions on a rig: gpudx's move, and a plain copy of as many bytes. */
action rig_move, rig_copy;

/* Whether one run moves every byte of the layout, and changes no other. */
bool rig_is_right(struct rig *rig, action *run, enum direction direction);

/* Fails the case unless it is right. */
void rig_check(struct rig *rig, action *run, enum direction direction);

/* Microseconds. Slow actions get fewer runs. */
struct series time_action(action *run, const void *arg, bool cold);

/* Checked, then timed cold. */
struct series rig_measure(struct rig *rig, action *run, enum direction direction);

struct rates {
	struct series copy;   /* bytes read and written in a microsecond */
	struct series launch; /* microseconds */
};

const struct rates *machine_rates(void);

/* The least microseconds, by direction: one launch, and the sectors at the rate of a copy. */
struct floors {
	double us[2];
	size_t s32, s64, partial;
};

struct floors rig_floors(struct rig *rig);

static inline struct series just(double value)
{
	struct series series = { 0 };

	series_add(&series, value);
	return series;
}
