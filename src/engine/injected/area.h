/*
 * Our copy of an area's tables and hooks, with the addresses of its process. It is read piece by
 * piece, so that a small change to a large area is quick.
 */
#pragma once

#include "code/code_map.h"
#include "engine/injected/injection.h"

struct area {
	struct injection *injection;
	struct area_entry *entry;
	struct patch_file file;
	struct patch_unit *units;
	struct code_edit *edits;
	unsigned char *hooks;
	/* By piece. NULL if it was never in a process. */
	bool *is_read;
};

/* With no area, it is the end of a loop. */
struct unit {
	struct area *area;
	struct patch_unit *head;
};

typedef VEC(struct unit) unit_list;

/* Reads it on first use. NULL unless it is patched. */
struct area *area_of(struct injection *injection, struct area_entry *entry);
void area_free(struct area *area);
/* Makes an edit of the file one of the process. */
void place_edit(const struct area_entry *entry, struct code_edit *edit);

struct unit unit_at(struct area *area, size_t index);
/* The first that may overlap the code. Both are as the file is linked. */
struct unit first_unit_in(struct area *area, struct code_part code);
struct code_part code_of_unit(struct unit unit);
/* The one after `hook`, or with NULL the first. NULL at the end. */
struct hook *next_hook(struct unit unit, const struct hook *hook);
bool any_hook_is(struct unit unit, unsigned mask, unsigned state);
/* The hook of any area that lies at an address. Sets `*home`. NULL if there is none. */
struct hook *hook_at_address(struct injection *injection, uint64_t address, struct area **home);

/* Where a part of our copy of the hooks lies in the process. */
uint64_t address_in_area(const struct area *area, const void *place);
bool area_save(const struct area *area, const void *place, size_t size);
#define SAVE_FIELD(area, field) area_save(area, &(field), sizeof(field))
void mark_units_out(const unit_list *units);
/* The caller saves it. One with guests keeps the handler that runs them. */
void idle_hook(const struct area *area, struct hook *hook);

bool is_page_of_relays(const struct remote *remote, uint64_t address);

#define NEXT_UNIT(each) unit_at((each).area, (size_t)((each).head - (each).area->units) + 1)
#define FOR_EACH_UNIT(each, from) \
	for (struct unit each = unit_at(from, 0); (each).area; (each) = NEXT_UNIT(each))
#define FOR_EACH_UNIT_IN(each, from, code)                 \
	for (struct unit each = first_unit_in(from, code); \
	     (each).area && code_of_unit(each).start < (code).end; (each) = NEXT_UNIT(each))
#define FOR_EACH_HOOK(name, each) \
	for (struct hook *name = next_hook(each, NULL); name; name = next_hook(each, name))
#define FOR_EACH_EDIT(name, each)                                                   \
	for (struct code_edit *name = (each).area->edits + (each).head->first_edit; \
	     name < (each).area->edits + (each).head[1].first_edit; name++)
