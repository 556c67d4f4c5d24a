/*
 * New patches never overwrite old stubs. They get an area of their own, which is written and listed
 * in the directory while nothing leads to it. Only then does the object's code change: old units
 * are undone and new ones made at one moment (see live_edits.c). A thread that is still in an old
 * stub returns to a place that the new patches have kept as a branch target.
 *
 * Where another instance has patched a place, our hook joins the list of guests of its hook. A
 * guest is complete before the one word is written that leads to it.
 *
 * The first hooks of an object count from the moment that their gate is opened, which is the last
 * step. If we are killed at any step, the directory tells tidy.c what to take out.
 */
#include "engine/injected/install.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/machine.h"
#include "engine/injected/detours.h"
#include "engine/injected/live_edits.h"
#include "engine/injected/semaphores.h"
#include "engine/injected/tidy.h"

#define STACK_ROOM_BYTES (16ULL << 30)

enum { MOST_TRIES_OF_A_PLACE = 8, PAGES_IN_A_STOP = 128 };

static const struct instance_handlers *handlers_of(const struct change *change)
{
	return &change->injection->directory.instances[change->instance].handlers;
}

static const struct binary *binary_of(const struct change *change)
{
	return change->wish.file->binary;
}

/* They lie behind the hooks. Fixups are of no use there. */
static size_t table_bytes(const struct patch_file *file)
{
	return (uintptr_t)patch_parts_at(file, 0).fixups;
}

bool prepare_installation(struct change *change)
{
	const struct patch_file *file = change->file;

	change->draft_entry = (struct area_entry){.bias = change->bias,
						  .inode = binary_of(change)->status.st_ino,
						  .state = AREA_PATCHED,
						  .version = change->version,
						  .owner = (uint8_t)change->instance};
	if (!file)
		return true;
	change->draft_entry.stub_bytes = file->hooks_offset;
	change->draft_entry.whole_bytes = (uint32_t)roundup(
		file->hooks_offset + file->hook_bytes + table_bytes(file), (size_t)getpagesize());
	FOR_EACH_UNIT (unit, &change->draft) {
		FOR_EACH_HOOK (hook, unit) {
			move_hook(hook, change->bias);
			hook->handler = handlers_of(change)->on_first_hit;
		}
	}
	((struct hook *)change->draft.hooks)->handler = handlers_of(change)->first_hooks_handler;
	return semaphores_are_mapped(change->injection->remote, &change->made);
}

static bool is_in_reach(const struct change *change, uint64_t start, uint64_t size)
{
	return labs((long)(start + size - change->bias - change->file->reach_start)) <
		       JUMP_REACH_BYTES &&
	       labs((long)(change->bias + change->file->reach_end - start)) < JUMP_REACH_BYTES;
}

/* The nearest below the object; else the furthest above, since a heap may grow from its end. */
static uint64_t find_room(const struct change *change)
{
	uint64_t code = change->bias + change->file->code_start;
	uint64_t size = change->draft_entry.whole_bytes;
	uint64_t far = (code + JUMP_REACH_BYTES / 2) & -(uint64_t)getpagesize();
	uint64_t free_from = LOWEST_ADDRESS;
	uint64_t below = 0;
	uint64_t above = 0;

	VEC_FOR (mapping, change->injection->remote->mappings) {
		uint64_t end = mapping->start <= code ? mapping->start : MIN(mapping->start, far);

		if (end >= free_from + size && is_in_reach(change, end - size, size) &&
		    (strcmp(mapping->path, "[stack]") != 0 ||
		     mapping->start - end > STACK_ROOM_BYTES))
			*(mapping->start <= code ? &below : &above) = end - size;
		free_from = mapping->end;
	}
	return below ?: above;
}

static int map_area(struct change *change, struct error *err)
{
	struct remote *remote = change->injection->remote;
	struct area_entry *draft = &change->draft_entry;
	long start = -1;

	errno = EEXIST;
	for (int tries = 0; start < 0 && errno == EEXIST && tries < MOST_TRIES_OF_A_PLACE;
	     tries++) {
		if (tries > 0)
			proc_mappings(remote->pid, &remote->mappings);

		uint64_t wish = find_room(change);

		if (!wish)
			return fail_with(err, "use --engine kernel",
					 "process %d has no free address near %s", remote->pid,
					 binary_of(change)->path);
		start = map_in_process(change->injection, wish, draft->whole_bytes,
				       PROT_READ | PROT_EXEC, 0, err);
	}
	draft->start = (uint64_t)start;
	return start < 0 || map_in_process(change->injection, draft->start + draft->stub_bytes,
					   draft->whole_bytes - draft->stub_bytes,
					   PROT_READ | PROT_WRITE, MAP_FIXED, err) < 0
		       ? -1
		       : 0;
}

static int map_relay_pages(const struct change *change, struct error *err)
{
	struct injection *injection = change->injection;
	struct remote *remote = injection->remote;
	struct int_map mapped CLEANUP_IN_PLACE(int_map_free) = {0};

	VEC_FOR (unit, change->made) {
		FOR_EACH_EDIT (edit, *unit) {
			uint64_t page = (change->bias + edit->address) & -(uint64_t)X86_PAGE_BYTES;

			if (edit->kind != EDIT_RELAY || int_map_get(&mapped, page) ||
			    is_page_of_relays(remote, page))
				continue;
			if (map_in_process(injection, page, X86_PAGE_BYTES, PROT_READ | PROT_EXEC,
					   0, err) < 0)
				return -1;
			remote_write(remote, page + RELAY_MARK_AT, &(uint64_t){~page},
				     sizeof(uint64_t));
			*int_map_place(&mapped, page) = true;
			/* A large program needs thousands, and its thread must not wait for them
			 * all. */
			if (mapped.count % PAGES_IN_A_STOP == 0)
				return_thread(&injection->borrowed);
		}
	}
	if (mapped.count > 0)
		proc_mappings(remote->pid, &remote->mappings);
	return 0;
}

/* Returns its entry in the directory, which is still free, or NULL. */
static struct area_entry *place_area(struct change *change, struct error *err)
{
	struct injection *injection = change->injection;
	struct directory *directory = &injection->directory;
	struct area_entry *draft = &change->draft_entry;
	struct area_entry *unused = NULL;

	if (map_relay_pages(change, err) != 0)
		return NULL;
	for (size_t i = BY_RUST_PERF; i < MAX_AREAS; i += AREA_MAKERS) {
		struct area_entry *entry = &directory->areas[i];

		if (entry->state == AREA_FREE && entry->stub_bytes == draft->stub_bytes &&
		    entry->whole_bytes >= draft->whole_bytes &&
		    is_in_reach(change, entry->start, entry->whole_bytes)) {
			draft->start = entry->start;
			draft->whole_bytes = entry->whole_bytes;
			return entry;
		}
		if (!area_may_run(entry) && (!unused || entry->state < unused->state))
			unused = entry;
	}
	if (!unused) {
		fail_with(err, "use --engine kernel", "process %d has %d sets of patches already",
			  injection->remote->pid, MAX_AREAS / AREA_MAKERS);
		return NULL;
	}
	if (unused->state == AREA_FREE)
		injection_unmap(injection, unused->start, unused->whole_bytes, err);
	unused->state = AREA_NONE;
	if (map_area(change, err) == 0) {
		*unused = *draft;
		unused->state = AREA_FREE;
	}
	directory->area_ends[BY_RUST_PERF] =
		MAX(directory->area_ends[BY_RUST_PERF], (uint32_t)(unused - directory->areas) + 1);
	SAVE_ENTRY(injection, unused);
	SAVE_ENTRY(injection, &directory->area_ends[BY_RUST_PERF]);
	return unused->state == AREA_FREE ? unused : NULL;
}

static int8_t pushed_by_function(const struct hook *hook)
{
	return (int8_t)(hook->pushed_bytes + (hook->exit == EXIT_IN_CALLER) * CALL_PUSHES_BYTES);
}

/* A guest sees the registers where its host does. */
static void prepare_guests(const struct change *change)
{
	VEC_FOR (guest, change->guests) {
		struct hook *hook = guest->hook;

		hook->handler = handlers_of(change)->run_hook;
		hook->state = HOOK_IS_GUEST;
		hook->address = guest->host->address;
		hook->shift = guest->host->shift;
		hook->pushed_bytes = (int8_t)(hook->pushed_bytes + pushed_by_function(guest->host) -
					      pushed_by_function(hook));
	}
}

static uint32_t *gate_of(const struct change *change)
{
	return &((struct hook *)change->draft.hooks)->id;
}

static bool write_area(struct change *change)
{
	const struct remote *remote = change->injection->remote;
	struct area_entry *draft = &change->draft_entry;
	const struct patch_file *file = change->file;
	unsigned char *stubs = patch_parts_of(file).stubs;

	draft->tables = draft->start + draft->stub_bytes + file->hook_bytes;
	*gate_of(change) = change->wish.since != 0;
	prepare_guests(change);
	link_stubs(IS_ARM64, file, stubs, draft->start, draft->bias);
	if (!remote_write(remote, draft->start, stubs, file->stub_bytes) ||
	    !area_save(&change->draft, change->draft.hooks, file->hook_bytes) ||
	    !remote_write(remote, draft->tables, file, table_bytes(file)))
		return false;
	VEC_FOR (unit, change->made) {
		FOR_EACH_EDIT (edit, *unit) {
			place_edit(draft, edit);
			if (edit->size && edit->kind != EDIT_RELAY)
				draft->patch_mark = patch_mark_of(edit);
		}
	}
	for (size_t i = 0; !draft->patch_mark.address && i < change->guests.count; i++)
		FOR_EACH_EDIT (edit, change->guests.items[i].host_unit)
			if (edit->size && edit->kind != EDIT_RELAY)
				draft->patch_mark = patch_mark_of(edit);
	return true;
}

/* The offset in the stubs that stands for a moved instruction, or NO_STUB. */
static uint32_t stub_of_instruction(const struct patch_file *file, uint32_t address)
{
	const struct stub_row *rows = patch_parts_of(file).rows;
	const struct stub_row *best = NULL;

	for (const struct stub_row *row = rows; row < rows + file->row_count; row++) {
		uint32_t end = row + 1 < rows + file->row_count ? row[1].offset : file->stub_bytes;

		if (!row->is_in_call && (!best || row->address > best->address) &&
		    (row->address == address ||
		     (row->kind == ROW_COPY && address - row->address < end - row->offset)))
			best = row;
	}
	return best ? best->offset + address - best->address : NO_STUB;
}

/* A stub is as good as the code that it stands for, whether the patch is made or not. */
static uint64_t find_stub(const void *context, uint64_t address)
{
	const struct change *change = context;
	uint32_t stub = stub_of_instruction(
		change->file, (uint32_t)(address - change->bias - change->file->code_start));

	/* An island lies in a window, which has an edit of its own, or in padding. */
	return stub == NO_STUB ? 0 : change->draft_entry.start + stub;
}

/* Backwards, so that each list runs in our own order. */
static void admit_guests(const struct change *change)
{
	for (size_t i = change->guests.count; i-- > 0;) {
		const struct guest *guest = &change->guests.items[i];
		const struct area *home = guest->host_unit.area;
		const struct instance_handlers *handlers =
			&change->injection->directory.instances[home->entry->owner].handlers;
		struct hook *host = guest->host;

		if (!TAKE_LEAVING(home->entry->has_guests, true))
			SAVE_ENTRY(change->injection, &home->entry->has_guests);
		guest->hook->next_guest = TAKE_LEAVING(
			host->next_guest, address_in_area(&change->draft, guest->hook));
		SAVE_FIELD(&change->draft, guest->hook->next_guest);
		SAVE_FIELD(home, host->next_guest);
		host->state |= HOOK_HAS_GUESTS;
		SAVE_FIELD(home, host->state);
		host->handler = host->place == PLACE_OWN_NO_OP ? handlers->on_shared_no_op
							       : handlers->on_shared_site;
		SAVE_FIELD(home, host->handler);
	}
}

static void retire_old_hooks(const struct change *change)
{
	VEC_FOR (unit, change->undone)
		if (unit == change->undone.items || unit[-1].area != unit->area)
			settle_area(unit->area);
	VEC_FOR (idled, change->idled) {
		idled->hook->state |= HOOK_IS_IDLE;
		SAVE_FIELD(idled->area, idled->hook->state);
	}
	if (change->idled.count > 0)
		dismiss_idle_guests(change->injection);
	VEC_FOR (idled, change->idled)
		if (idled == change->idled.items || idled[-1].area != idled->area)
			settle_area(idled->area);
}

static int make_live(struct change *change, struct error *err)
{
	struct injection *injection = change->injection;

	if (change_code(&(struct code_change){injection, &change->draft_entry, change->undone,
					      change->made, binary_of(change)->file, find_stub,
					      change},
			err) != 0)
		return -1;
	retire_old_hooks(change);
	admit_guests(change);
	FOR_EACH_AREA (entry, &injection->directory) {
		if (entry->state != AREA_PATCHED || entry->owner != change->instance ||
		    entry->bias != change->bias || !entry->version)
			continue;
		entry->version = change->version;
		SAVE_ENTRY(injection, &entry->version);
	}
	if (!change->file)
		return 0;
	*gate_of(change) = true;
	return SAVE_FIELD(&change->draft, *gate_of(change))
		       ? 0
		       : fail_to_write_remote(injection->remote, err);
}

int install_change(void *context, struct error *err)
{
	struct change *change = context;
	struct injection *injection = change->injection;

	if (!change->file)
		return make_live(change, err);

	struct area_entry *entry =
		detours_apply(injection, change->instance, change->file, change->bias, err) == 0
			? place_area(change, err)
			: NULL;

	return_thread(&injection->borrowed);
	if (!entry)
		return -1;
	if (!write_area(change))
		return fail_to_write_remote(injection->remote, err);
	/* It is in use from the moment that a thread is moved into it. */
	*entry = change->draft_entry;
	injection->directory.is_unloaded[entry - injection->directory.areas] = false;
	if (!SAVE_ENTRY(injection,
			&injection->directory.is_unloaded[entry - injection->directory.areas]) ||
	    !SAVE_ENTRY(injection, entry))
		return fail_to_write_remote(injection->remote, err);
	injection->has_written_code = false;
	if (make_live(change, err) == 0)
		return 0;
	if (check_is_unloaded(change, change->draft_entry.patch_mark.address))
		fail_with(err, "use --engine kernel with --lib",
			  "process %d no longer has the code of %s", injection->remote->pid,
			  binary_of(change)->path);
	/* If some code leads there, it is left for tidy.c, as after a kill. */
	if (!injection->has_written_code)
		entry->state = AREA_DRAINING;
	SAVE_ENTRY(injection, entry);
	return -1;
}
