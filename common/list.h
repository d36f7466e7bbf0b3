/* An intrusive, circular, doubly linked list. */
#pragma once

#include "common/util.h"

struct list {
	struct list *prev, *next;
};

static inline void list_init(struct list *list)
{
	list->prev = list->next = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *list, struct list *item)
{
	*item = (struct list){ list->prev, list };
	list->prev->next = item;
	list->prev = item;
}

/* Harmless on an item that is in no list, once list_init() has run on it. */
static inline void list_remove(struct list *item)
{
	item->prev->next = item->next;
	item->next->prev = item->prev;
	list_init(item);
}

/* The body may remove `item`, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define list_for_each(type, item, head, member)                                                    \
	for (type * item, *item##_next = CONTAINER_OF((head)->next, type, member);                 \
	     item = item##_next,                                                                   \
			  (char *)item + offsetof(type, member) != (char *)(head) &&               \
				  (item##_next = CONTAINER_OF(item->member.next, type, member));)
/* NOLINTEND(bugprone-macro-parentheses) */
