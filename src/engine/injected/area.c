#include "engine/injected/area.h"

#include <string.h>
#include <sys/param.h>

#include "core/machine.h"

enum { LARGEST_TABLE_BYTES = 1 << 29, UNITS_IN_A_PIECE = 64 };

static struct patch_parts parts_in_process(const struct area *area)
{
	return patch_parts_at(&area->file, area->entry->tables);
}

static bool units_are_in_order(const struct area *area)
{
	const struct patch_unit *end = area->units + area->file.unit_count;

	for (const struct patch_unit *unit = area->units; unit < end; unit++)
		if (unit->first_edit > unit[1].first_edit ||
		    unit->first_hook > unit[1].first_hook ||
		    unit->first_hook % sizeof(uint64_t) != 0)
			return false;
	return end->first_edit == area->file.edit_count && end->first_hook == area->file.hook_bytes;
}

static bool read_units(struct area *area)
{
	const struct remote *remote = area->injection->remote;
	const struct patch_file *file = &area->file;

	if (!remote_read(remote, area->entry->tables, &area->file, sizeof(*file)) ||
	    file->hook_bytes > LARGEST_TABLE_BYTES || file->unit_count > file->edit_count ||
	    file->edit_count > LARGEST_TABLE_BYTES / sizeof(struct code_edit))
		return false;
	area->units = allocate(file->unit_count + 1, sizeof(*area->units));
	area->edits = allocate(file->edit_count + 1, sizeof(*area->edits));
	area->hooks = allocate(file->hook_bytes + 1, 1);
	area->is_read = allocate(file->unit_count / UNITS_IN_A_PIECE + 1, sizeof(bool));
	return remote_read(remote, (uintptr_t)parts_in_process(area).units, area->units,
			   (file->unit_count + 1) * sizeof(*area->units)) &&
	       units_are_in_order(area);
}

struct area *area_of(struct injection *injection, struct area_entry *entry)
{
	struct area **known = &injection->areas[entry - injection->directory.areas];

	if (entry->state != AREA_PATCHED || entry->owner >= MAX_INSTANCES)
		return NULL;
	if (*known)
		return *known;
	*known = NEW(struct area);
	**known = (struct area){injection, .entry = entry};
	if (!read_units(*known))
		area_free(TAKE(*known));
	return *known;
}

void area_free(struct area *area)
{
	if (!area)
		return;
	free(area->units);
	free(area->edits);
	free(area->hooks);
	free(area->is_read);
	free(area);
}

void place_edit(const struct area_entry *entry, struct code_edit *edit)
{
	uint8_t bytes[MAX_EDIT_BYTES];

	if (edit->size > MAX_EDIT_BYTES)
		edit->size = 0;
	if (edit->size >= sizeof(uint32_t)) {
		link_edit(IS_ARM64, edit, entry->start, entry->bias, bytes);
		memcpy(edit->after, bytes, sizeof(bytes));
	}
	edit->address += entry->bias;
}

/* What cannot be read stays zeros, which are no edits and no hooks. */
static void read_piece(struct area *area, size_t number)
{
	const struct remote *remote = area->injection->remote;
	const struct patch_unit *first = area->units + number * UNITS_IN_A_PIECE;
	const struct patch_unit *end =
		area->units + MIN((number + 1) * UNITS_IN_A_PIECE, area->file.unit_count);
	unsigned char *hooks = area->hooks + first->first_hook;

	remote_read(remote, (uintptr_t)(parts_in_process(area).edits + first->first_edit),
		    area->edits + first->first_edit,
		    (end->first_edit - first->first_edit) * sizeof(*area->edits));
	remote_read(remote, address_in_area(area, hooks), hooks,
		    end->first_hook - first->first_hook);
	for (uint32_t i = first->first_edit; i < end->first_edit; i++)
		place_edit(area->entry, &area->edits[i]);
}

struct unit unit_at(struct area *area, size_t index)
{
	if (!area || index >= area->file.unit_count)
		return (struct unit){0};
	if (area->is_read && !TAKE_LEAVING(area->is_read[index / UNITS_IN_A_PIECE], true))
		read_piece(area, index / UNITS_IN_A_PIECE);
	return (struct unit){area, area->units + index};
}

#define UNITS_OF(area)                    \
	((struct {                        \
		struct patch_unit *items; \
		size_t count;             \
	}){(area)->units, (area)->file.unit_count})

struct unit first_unit_in(struct area *area, struct code_part code)
{
	return unit_at(area, area ? VEC_LOWER_BOUND(head, UNITS_OF(area),
						    area->file.code_start + head->end <= code.start)
				  : 0);
}

struct code_part code_of_unit(struct unit unit)
{
	uint64_t start = unit.area->file.code_start;

	return (struct code_part){start + unit.head->start, start + unit.head->end};
}

struct hook *next_hook(struct unit unit, const struct hook *hook)
{
	size_t at =
		hook ? (size_t)((const unsigned char *)hook - unit.area->hooks) + hook_bytes(hook)
		     : unit.head->first_hook;
	struct hook *next = (struct hook *)(unit.area->hooks + at);

	if (at + sizeof(*next) > unit.head[1].first_hook)
		return NULL;
	return hook_bytes(next) >= sizeof(*next) && at + hook_bytes(next) <= unit.head[1].first_hook
		       ? next
		       : NULL;
}

bool any_hook_is(struct unit unit, unsigned mask, unsigned state)
{
	FOR_EACH_HOOK (hook, unit)
		if ((hook->state & mask) == state)
			return true;
	return false;
}

struct hook *hook_at_address(struct injection *injection, uint64_t address, struct area **home)
{
	FOR_EACH_AREA (entry, &injection->directory) {
		uint64_t offset = address - entry->start - entry->stub_bytes;

		if (address - entry->start >= entry->whole_bytes ||
		    !(*home = area_of(injection, entry)))
			continue;

		struct unit unit = unit_at(*home, VEC_LOWER_BOUND(head, UNITS_OF(*home),
								  head[1].first_hook <= offset));

		for (struct hook *hook = NULL; unit.area && (hook = next_hook(unit, hook));)
			if (address_in_area(*home, hook) == address)
				return hook;
	}
	return NULL;
}

uint64_t address_in_area(const struct area *area, const void *place)
{
	return area->entry->start + area->entry->stub_bytes +
	       (uint64_t)((const unsigned char *)place - area->hooks);
}

bool area_save(const struct area *area, const void *place, size_t size)
{
	return remote_write(area->injection->remote, address_in_area(area, place), place, size);
}

void mark_units_out(const unit_list *units)
{
	const struct patch_unit *unsaved = NULL;

	VEC_FOR (unit, *units) {
		const struct area *area = unit->area;

		unit->head->is_out = true;
		unsaved = unsaved ?: unit->head;
		if (unit < VEC_LAST(*units) && unit[1].head == unit->head + 1)
			continue;
		remote_write(area->injection->remote,
			     (uintptr_t)(parts_in_process(area).units + (unsaved - area->units)),
			     unsaved, (size_t)(unit->head + 1 - unsaved) * sizeof(*unsaved));
		unsaved = NULL;
	}
}

void idle_hook(const struct area *area, struct hook *hook)
{
	hook->state |= HOOK_IS_IDLE;
	if (!(hook->state & (HOOK_HAS_GUESTS | HOOK_IS_GUEST)))
		hook->handler = area->injection->directory.instances[area->entry->owner]
					.handlers.on_idle_site;
}

bool is_page_of_relays(const struct remote *remote, uint64_t address)
{
	const struct mapping *home = mapping_at(&remote->mappings, address);
	uint64_t page = address & -(uint64_t)X86_PAGE_BYTES;
	uint64_t mark;

	return home && home->is_code &&
	       remote_read(remote, page + RELAY_MARK_AT, &mark, sizeof(mark)) && mark == ~page;
}
