#include "engine/injected/install.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "code/windows.h"
#include "core/machine.h"
#include "engine/injected/detours.h"
#include "engine/injected/live_edits.h"
#include "engine/injected/runtime_image.h"
#include "engine/injected/semaphores.h"
#include "engine/injected/stub_table.h"
#include "engine/injected/tidy.h"

enum { LOWEST_ADDRESS = 0x10000, PLACE_BITS = 3, MOST_TRIES_OF_A_PLACE = 8 };

/* One of our hooks, which runs from the stub of another's. */
struct guest {
	struct hook *hook;
	struct area *host_area;
	struct hook *host;
};

struct work {
	const struct installation *order;
	struct residence *residence;
	/* Until it has a place. */
	struct area_entry draft;
	struct area area;
	/* The units that are left to the patches which are there. */
	struct int_map left_out;
	VEC(struct guest) guests;
};

static void work_free(struct work *work)
{
	residence_free(work->residence);
	free(work->area.hooks);
	int_map_free(&work->left_out);
	VEC_FREE(work->guests);
}

bool is_ready_for_patches(const struct installation *installation)
{
	const struct patch_file *file = installation->file;
	unsigned char *aligned CLEANUP(free) =
		memcpy(allocate(file->hook_bytes, 1), patch_parts_of(file).hooks, file->hook_bytes);
	struct area area = {&(struct area_entry){.hook_bytes = file->hook_bytes}, .hooks = aligned};

	return semaphores_are_mapped(installation->remote, &area, installation->bias);
}

static void copy_file(struct work *work)
{
	const struct installation *order = work->order;
	const struct patch_file *file = order->file;
	size_t edit_bytes = file->edit_count * sizeof(struct code_edit);
	unsigned char *copy = allocate(file->hook_bytes + edit_bytes, 1);

	work->draft = (struct area_entry){
		.bias = order->bias,
		.inode = order->binary->status.st_ino,
		.state = AREA_PATCHED,
		.stub_bytes = file->hooks_offset,
		.whole_bytes = (uint32_t)roundup(stub_table_end(file), (size_t)getpagesize()),
		.hook_bytes = file->hook_bytes,
		.edit_count = file->edit_count,
		.span_count = (uint32_t)order->spans->spans.count,
		.owner = (uint8_t)order->seat,
		.users = (uint8_t)(1 << order->seat),
		.stub_table_offset = stub_table_offset(file),
	};
	work->area = (struct area){
		&work->draft, memcpy(copy, patch_parts_of(file).hooks, file->hook_bytes),
		memcpy(copy + file->hook_bytes, patch_parts_of(file).edits, edit_bytes)};
	FOR_EACH_HOOK (hook, &work->area) {
		move_hook(hook, order->bias);
		slot_of_hook(hook)->wanted_address += order->bias;
		hook->is_idle = hook->id < order->spans->spans.count &&
				order->spans->spans.items[hook->id].is_shed;
	}
}

static struct area *neighbour_at(struct work *work, size_t index)
{
	return work->residence->directory.areas[index].bias == work->order->bias
		       ? area_at(work->residence, index)
		       : NULL;
}

static bool is_untouched(const struct work *work, const struct int_map *taken,
			 const struct code_edit *edit)
{
	uint64_t address = work->order->bias + edit->address;
	unsigned char *code CLEANUP(free) = allocate(edit->checked_bytes + 1, 1);

	for (size_t i = 0; taken->count > 0 && i < edit->checked_bytes; i++)
		if (int_map_get(taken, address + i))
			return false;
	return remote_read(work->order->remote, address, code, edit->checked_bytes) &&
	       checksum_of_code(code, edit->checked_bytes) == edit->checksum;
}

static void find_conflicts(struct work *work)
{
	struct int_map taken CLEANUP_IN_PLACE(int_map_free) = {0};

	for (size_t index = 0; index < MAX_AREAS; index++) {
		const struct area *neighbour = neighbour_at(work, index);

		for (size_t i = 0; neighbour && i < neighbour->entry->edit_count; i++)
			for (size_t at = 0; at < neighbour->edits[i].checked_bytes; at++)
				*int_map_place(&taken, neighbour->edits[i].address + at) = true;
	}
	FOR_EACH_EDIT (edit, &work->area)
		if (!is_untouched(work, &taken, edit))
			*int_map_place(&work->left_out, edit->unit) = true;
	FOR_EACH_EDIT (edit, &work->area)
		if (int_map_get(&work->left_out, edit->unit))
			edit->size = edit->checked_bytes = 0;
}

static uint64_t site_key(const struct hook *hook)
{
	return slot_of_hook(hook)->wanted_address << PLACE_BITS |
	       slot_of_hook(hook)->place % (1 << PLACE_BITS);
}

/* Returns a hook of ours that is left out and has no host, or NULL. */
static const struct hook *find_hosts(struct work *work)
{
	struct int_map by_site CLEANUP_IN_PLACE(int_map_free) = {0};
	VEC(struct guest) hosts = {0};
	const struct hook *homeless = NULL;

	for (size_t index = 0; work->left_out.count > 0 && index < MAX_AREAS; index++) {
		struct area *neighbour = neighbour_at(work, index);

		for (struct hook *hook = NULL;
		     neighbour && neighbour->entry->users && (hook = next_hook(neighbour, hook));) {
			if (!slot_of_hook(hook)->is_wired || int_map_get(&by_site, site_key(hook)))
				continue;
			*VEC_ADD(hosts) = (struct guest){NULL, neighbour, hook};
			*int_map_place(&by_site, site_key(hook)) = hosts.count;
		}
	}
	FOR_EACH_HOOK (hook, &work->area) {
		uint64_t number = int_map_get(&by_site, site_key(hook));

		slot_of_hook(hook)->is_wired =
			!int_map_get(&work->left_out, slot_of_hook(hook)->unit);
		if (slot_of_hook(hook)->is_wired)
			continue;
		if (!number || !hosts.items) {
			homeless = hook;
			break;
		}
		*VEC_ADD(work->guests) = hosts.items[number - 1];
		VEC_LAST(work->guests)->hook = hook;
		hook->pushed_bytes = hosts.items[number - 1].host->pushed_bytes;
	}
	VEC_FREE(hosts);
	return homeless;
}

static bool is_in_reach(const struct work *work, uint64_t start, uint64_t size)
{
	const struct installation *order = work->order;

	return labs((long)(start + size - order->bias - order->file->reach_start)) <
		       JUMP_REACH_BYTES &&
	       labs((long)(order->bias + order->file->reach_end - start)) < JUMP_REACH_BYTES;
}

/* The nearest below the object; else the furthest above, since a heap may grow from its end. */
static uint64_t find_room(const struct work *work)
{
	const mapping_list *mappings = &work->order->remote->mappings;
	uint64_t code = work->order->bias + work->order->file->reach_start;
	uint64_t size = work->draft.whole_bytes;
	uint64_t far = (code + JUMP_REACH_BYTES / 2) & -(uint64_t)getpagesize();
	uint64_t free_from = LOWEST_ADDRESS;
	uint64_t below = 0;
	uint64_t above = 0;

	VEC_FOR (mapping, *mappings) {
		uint64_t end = mapping->start <= code ? mapping->start : MIN(mapping->start, far);

		if (end >= free_from + size && is_in_reach(work, end - size, size) &&
		    (strcmp(mapping->path, "[stack]") != 0))
			*(mapping->start <= code ? &below : &above) = end - size;
		free_from = mapping->end;
	}
	return below ?: above;
}

static int map_area(struct work *work, struct error *err)
{
	struct remote *remote = work->order->remote;
	struct area_entry *draft = &work->draft;
	long start = -1;

	errno = EEXIST;
	for (int tries = 0; start < 0 && errno == EEXIST && tries < MOST_TRIES_OF_A_PLACE;
	     tries++) {
		if (tries > 0)
			proc_mappings(remote->pid, &remote->mappings);

		uint64_t wish = find_room(work);

		if (!wish)
			return fail_with(err, "use --engine kernel",
					 "process %d has no free address near %s", remote->pid,
					 work->order->binary->path);
		start = map_in_process(work->residence, wish, draft->whole_bytes,
				       PROT_READ | PROT_EXEC, 0, err);
	}
	draft->start = (uint64_t)start;
	return start < 0 || map_in_process(work->residence, draft->start + draft->stub_bytes,
					   draft->whole_bytes - draft->stub_bytes,
					   PROT_READ | PROT_WRITE, MAP_FIXED, err) < 0
		       ? -1
		       : 0;
}

/* Returns its entry in the directory, which is still free, or NULL. */
static struct area_entry *place_area(struct work *work, struct error *err)
{
	struct area_entry *unused = NULL;
	struct area_entry *draft = &work->draft;

	FOR_EACH_ENTRY (entry, work->residence->directory.areas) {
		if (entry->state == AREA_FREE && entry->stub_bytes == draft->stub_bytes &&
		    entry->whole_bytes >= draft->whole_bytes &&
		    is_in_reach(work, entry->start, entry->whole_bytes)) {
			draft->start = entry->start;
			draft->whole_bytes = entry->whole_bytes;
			return entry;
		}
		unused = unused || entry->state != AREA_NONE ? unused : entry;
	}
	if (!unused) {
		fail_with(err, "use --engine kernel", "process %d has patches in %d files already",
			  work->order->remote->pid, MAX_AREAS);
		return NULL;
	}

	int result = map_area(work, err);

	return_thread(&work->residence->borrowed);
	if (result != 0)
		return NULL;
	*unused = *draft;
	unused->state = AREA_FREE;
	unused->users = 0;
	SAVE_ENTRY(work->residence, unused);
	return unused;
}

static uint64_t image_of(const struct work *work)
{
	return work->residence->directory.seats[work->order->seat].image;
}

/* The first hook has no other use for its id. */
static uint32_t *gate_of(const struct area *area)
{
	return &((struct hook *)area->hooks)->id;
}

static void link_hooks(struct work *work)
{
	struct area *area = &work->area;
	unsigned seat = work->order->seat;

	set_handler((struct hook *)area->hooks, HANDLER_AT(image_of(work), first_hooks_handler));
	FOR_EACH_HOOK (hook, area) {
		set_handler(hook, hook->is_idle ? HANDLER_AT(image_of(work), on_idle_site)
						: HANDLER_AT(image_of(work), on_first_hit));
		slot_of_hook(hook)->run = HANDLER_AT(image_of(work), run_hook);
		slot_of_hook(hook)->gate = address_in_area(area, gate_of(area));
		slot_of_hook(hook)->hooks[seat] = address_in_area(area, hook);
	}
	/* Backwards, so that each chain runs in our own order. */
	for (size_t i = work->guests.count; i-- > 0;) {
		const struct guest *guest = &work->guests.items[i];

		slot_of_hook(guest->hook)->next = TAKE_LEAVING(
			slot_of_hook(guest->host)->hooks[seat], address_in_area(area, guest->hook));
	}
}

static void link_edits(struct work *work)
{
	struct area_entry *draft = &work->draft;

	FOR_EACH_EDIT (edit, &work->area) {
		uint8_t bytes[MAX_EDIT_BYTES];

		if (edit->size)
			link_edit(IS_ARM64, edit, draft->start, draft->bias, bytes);
		edit->address += draft->bias;
		if (!edit->size)
			continue;
		memcpy(edit->after, bytes, sizeof(bytes));
		draft->witness = witness_of(edit);
	}
	if (!draft->witness.address && work->guests.count > 0)
		draft->witness = work->guests.items->host_area->entry->witness;
}

static bool write_area(const struct work *work)
{
	const struct patch_file *file = work->order->file;
	unsigned char *stubs CLEANUP(free) =
		memcpy(allocate(file->stub_bytes, 1), patch_parts_of(file).stubs, file->stub_bytes);

	link_stubs(IS_ARM64, file, stubs, work->draft.start, work->draft.bias);
	return remote_write(work->order->remote, work->draft.start, stubs, file->stub_bytes) &&
	       stub_table_write(work->order->remote, &work->draft, file) &&
	       area_save(work->residence, &work->area, work->area.hooks,
			 file->hook_bytes + file->edit_count * sizeof(struct code_edit));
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
static uint64_t move_into_stub(const struct code_edit *edit, uint64_t address, const void *context)
{
	const struct work *work = context;

	if (address == edit->address && edit->size)
		return address;

	uint32_t stub =
		stub_of_instruction(work->order->file, (uint32_t)(address - work->draft.bias -
								  work->order->file->code_start));

	/* An island lies in a window, which has an edit of its own, or in padding. */
	return stub == NO_STUB ? 0 : work->draft.start + stub;
}

static void admit_guests(const struct work *work)
{
	VEC_FOR (guest, work->guests) {
		struct hook_slot *slot = slot_of_hook(guest->host);
		struct area_entry *home = guest->host_area->entry;

		if (!(home->users & work->draft.users)) {
			home->users |= work->draft.users;
			SAVE_ENTRY(work->residence, home);
		}
		SAVE_FIELD(work->residence, guest->host_area, slot->hooks[work->order->seat]);
		slot->is_shared = true;
		SAVE_FIELD(work->residence, guest->host_area, slot->is_shared);
		set_handler(guest->host, slot->place == PLACE_OWN_NO_OP
						 ? HANDLER_AT(image_of(work), on_shared_no_op)
						 : HANDLER_AT(image_of(work), on_shared_site));
		SAVE_FIELD(work->residence, guest->host_area, guest->host->handler);
	}
}

static int make_live(struct work *work, struct area_entry *entry, struct error *err)
{
	struct remote *remote = work->order->remote;

	/* It is in use from the moment that a thread is moved into it. */
	*entry = work->draft;
	if (!SAVE_ENTRY(work->residence, entry))
		return fail_to_write_remote(remote, err);
	if (change_code(&(struct code_change){work->residence, &work->area, APPLY_EDITS,
					      work->order->binary->file, move_into_stub, work},
			err) != 0)
		return -1;
	admit_guests(work);
	*gate_of(&work->area) = true;
	return SAVE_FIELD(work->residence, &work->area, *gate_of(&work->area))
		       ? 0
		       : fail_to_write_remote(remote, err);
}

/* Returns 0 if the file still lies where it did. */
static int fail_if_unloaded(struct installation *order, uint64_t address, struct error *err)
{
	struct remote *remote = order->remote;

	proc_mappings(remote->pid, &remote->mappings);

	const struct mapping *home = mapping_at(&remote->mappings, address);

	order->was_unloaded = remote_is_current(remote) &&
			      (!home || home->inode != order->binary->status.st_ino ||
			       !has_bias(home, order->binary->file, order->bias));
	return order->was_unloaded ? fail_with(err, "use --engine kernel with --lib",
					       "process %d no longer has the code of %s",
					       remote->pid, order->binary->path)
				   : 0;
}

static int fail_for_conflict(struct installation *order, uint64_t address,
			     const struct error *leftovers, struct error *err)
{
	struct remote *remote = order->remote;

	if (fail_if_unloaded(order, address, err) != 0)
		return -1;
	if (*leftovers->cause) {
		*err = *leftovers;
		return -1;
	}
	return fail_with(err, "end that one first, or give both the same --engine and spans",
			 "another tracer has changed the code of %s at %#llx in process %d",
			 order->binary->path, (unsigned long long)(address - order->bias),
			 remote->pid);
}

int install_patches(void *installation, struct error *err)
{
	struct installation *order = installation;
	struct work work CLEANUP_IN_PLACE(work_free) = {order,
							.residence = residence_read(order->remote)};

	struct tidiness tidiness = tidy(work.residence);

	/* If rust_perf has died meanwhile, that has given up its seat too. */
	if (!work.residence->directory.seats[order->seat].is_taken)
		return fail_to_write_remote(order->remote, err);
	if (detours_apply(work.residence, order->seat, order->file, order->bias, err) != 0)
		return -1;
	copy_file(&work);
	find_conflicts(&work);

	const struct hook *homeless = find_hosts(&work);

	if (homeless)
		return fail_for_conflict(order, slot_of_hook(homeless)->wanted_address,
					 &tidiness.leftovers, err);

	struct area_entry *entry = place_area(&work, err);

	if (!entry)
		return -1;
	link_hooks(&work);
	link_edits(&work);
	order->area_start = work.draft.start;
	if (!write_area(&work))
		return fail_to_write_remote(order->remote, err);
	if (make_live(&work, entry, err) == 0)
		return 0;
	fail_if_unloaded(order, work.draft.witness.address, err);
	/* Its gate is shut, so nothing was counted. */
	if (work.guests.count == 0 && entry->state == AREA_PATCHED) {
		entry->users = 0;
		SAVE_ENTRY(work.residence, entry);
		tidy(work.residence);
	}
	return -1;
}
