#include "code/patch_builder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "code/windows.h"

enum {
	REQUESTS_IN_A_SHARE = 2048,
	MOST_BYTES_IN_VAIN = 2 << 20,
	MOST_WIDENED_BYTES = 1 << 16,
	STUB_ALIGNMENT = 16
};

/* The requests in a stretch of the code, which one thread lays out. */
struct share {
	const struct patch_order *order;
	size_t first;
	size_t end;
	struct code_part code;
	/* How many of them had no obstacle, and so were laid out. */
	size_t placed_count;
	bool is_done;
	struct patch_piece piece;
};

typedef VEC(struct share) share_list;

struct work {
	struct share *share;
	struct layout layout;
	/* Those of the layout. */
	hook_requests hooks;
	/* Earlier layouts have the code up to here. */
	uint64_t free_from;
};

static bool may_get_shadow_stack(const struct elf_file *file)
{
	enum { STATUS_OF_SHADOW_STACK = 0x5005 };
	GElf_Shdr header;
	Elf_Scn *section = elf_next_section_named(file, NULL, ".note.gnu.property", &header);
	Elf_Data *data = section ? elf_getdata(section, NULL) : NULL;
	const uint32_t *words = data ? data->d_buf : NULL;

	for (size_t i = 0; words && i + 2 < data->d_size / sizeof(*words); i++)
		if (words[i] == GNU_PROPERTY_X86_FEATURE_1_AND &&
		    (words[i + 2] & GNU_PROPERTY_X86_FEATURE_1_SHSTK))
#ifdef __x86_64__
			return syscall(SYS_arch_prctl, STATUS_OF_SHADOW_STACK, &(uint64_t){0}) == 0;
#else
			return true;
#endif
	return false;
}

void patchable_code_begin(struct patchable_code *code, const struct elf_file *file)
{
	char *interpreter CLEANUP(free) = elf_interpreter(file);
	GElf_Phdr segment;

	*code = (struct patchable_code){
		.may_move_calls = !may_get_shadow_stack(file),
		.prefers_relays_below =
			file->header.e_type == ET_DYN && interpreter && elf_is_executable(file),
		.needs_heap_room = elf_is_executable(file) &&
				   elf_imports_any(file, (const char *[]){"sbrk", "brk", NULL}),
		.relay_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	for (int i = 0; gelf_getphdr(file->elf, i, &segment); i++)
		if (segment.p_type == PT_LOAD)
			code->file_end = MAX(code->file_end, segment.p_vaddr + segment.p_memsz);
}

void patchable_code_free(struct patchable_code *code)
{
	int_map_free(&code->noted);
	int_map_free(&code->relay_bytes);
}

bool parts_hold(const code_parts *parts, struct code_part part)
{
	size_t next = VEC_LOWER_BOUND(other, *parts, other->end < part.end);

	return next < parts->count && parts->items[next].start <= part.start;
}

static const char *obstacle_of(const struct patch_order *order, const struct hook_request *request)
{
	return LOAD_ONCE(order->obstacles[request->group]);
}

static void refuse(const struct patch_order *order, uint32_t group, const char *obstacle)
{
	__sync_bool_compare_and_swap(&order->obstacles[group], NULL, obstacle);
}

static const struct code_region *region_of(const struct patch_order *order, uint64_t address)
{
	return order->code->branch_targets ? region_at(order->code->branch_targets, address) : NULL;
}

/* Takes the requests from `first` that lie before `end`, and returns the first that is left. */
static size_t gather(struct work *work, size_t first, uint64_t end)
{
	const struct patch_order *order = work->share->order;

	work->hooks.count = 0;
	for (; first < work->share->end && order->requests.items[first].address < end; first++)
		if (!obstacle_of(order, &order->requests.items[first]))
			*VEC_PUSH(work->hooks) = order->requests.items[first];
	return first;
}

static bool has_only_own_no_ops(const hook_requests *hooks)
{
	VEC_FOR (hook, *hooks)
		if (hook->place != PLACE_OWN_NO_OP)
			return false;
	return true;
}

/* Whether a layout may take in `other`, which is the one before or after `inside`. */
static bool may_widen(const struct work *work, const struct code_region *inside,
		      const struct code_region *other)
{
	const struct patch_order *order = work->share->order;
	const struct branch_targets *branch_targets = order->code->branch_targets;

	if (other < branch_targets->regions.items || other > VEC_LAST(branch_targets->regions))
		return false;

	struct code_part code = {other->part.start, other->padded_end};

	return MIN(inside, other)->padded_end == MAX(inside, other)->part.start &&
	       section_at(&order->map->sections, code.start) ==
		       section_at(&order->map->sections, inside->part.start) &&
	       code.start >= work->free_from && code.end <= work->share->code.end &&
	       other->is_decoded && !other->has_data && !other->has_unknown_landing_pads &&
	       (!order->scope || parts_hold(order->scope, code)) &&
	       !checked_code_overlaps(code_map_checked(work->layout.map), code.start, code.end);
}

/* Takes in the neighbours that a short jump reaches, and more each time. Returns whether any. */
static bool widen(struct work *work, uint64_t failed_at)
{
	struct layout *layout = &work->layout;
	uint64_t size = layout->last_region->padded_end - layout->first_region->part.start;
	uint64_t wanted_end = failed_at + SHORT_JUMP_REACH;

	if (wanted_end > layout->last_region->padded_end && size < MOST_WIDENED_BYTES &&
	    layout->last_region > layout->first_region)
		wanted_end += size;
	while (layout->last_region->padded_end < wanted_end &&
	       may_widen(work, layout->last_region, layout->last_region + 1))
		layout->last_region++;
	while (layout->first_region->part.start + SHORT_JUMP_REACH > failed_at &&
	       may_widen(work, layout->first_region, layout->first_region - 1))
		layout->first_region--;
	return layout->last_region->padded_end - layout->first_region->part.start > size;
}

/* Returns why a hook, which it sets `*failed` to, has no place. Sets `*next` as gather does. */
static const char *lay_out(struct work *work, size_t first, size_t *next,
			   struct hook_request **failed)
{
	const struct patch_order *order = work->share->order;
	struct layout *layout = &work->layout;
	uint64_t address = order->requests.items[first].address;
	const struct code_region *region = region_of(order, address);

	*next = gather(work, first, region ? region->part.end : address + 1);
	if (has_only_own_no_ops(&work->hooks)) {
		*next = gather(work, first, address + 1);
		*failed = work->hooks.items;
		return work->hooks.count == 0 || lay_out_no_op(layout, &work->hooks)
			       ? NULL
			       : "the no-op that its macro left for the patch has been changed";
	}
	*failed = work->hooks.items;
	if (!region)
		return "no symbol and no unwind table tells where its function lies";
	if (is_never_patched(order->map, address))
		return "it is the file's own finaliser";
	if (section_named(&order->map->sections, ".go.buildinfo"))
		return "the file has Go code, whose runtime allows no other code on its stacks";
	layout->first_region = layout->last_region = region;

	const char *obstacle = lay_out_regions(layout, &work->hooks, false, failed);

	for (bool is_first = true;
	     obstacle == NO_ROOM && (widen(work, (*failed)->address) || is_first);
	     is_first = false) {
		*next = gather(work, first, layout->last_region->part.end);
		obstacle = work->hooks.count ? lay_out_regions(layout, &work->hooks, true, failed)
					     : NULL;
	}
	return obstacle;
}

/* A loop from a cold part cannot be led past the entry's hooks, and so gets one of its own. */
static void hook_distant_loops(struct work *work)
{
	VEC_FOR (hook, work->hooks)
		if (hook->place == PLACE_LOOP &&
		    !part_holds(work->layout.listing.part,
				code_of(&work->layout)[hook->index].target))
			hook->place = PLACE_EXIT;
}

/* Each refusal has the function laid out anew, which would take minutes for a huge one. */
static void refuse_rest_of_function(struct work *work, uint64_t address, const char *obstacle)
{
	const struct code_region *region = region_of(work->share->order, address);

	VEC_FOR (hook, work->hooks)
		if (region && part_holds(region->part, hook->address))
			refuse(work->share->order, hook->group, obstacle);
}

static void build_share(void *shares, struct code_map *map, size_t index)
{
	struct share *share = (struct share *)shares + index;
	struct work work = {
		share, {.code = share->order->code, .map = map}, .free_from = share->code.start};

	if (TAKE_LEAVING(share->is_done, true))
		return;
	for (size_t at = share->first, next, bytes_in_vain = 0; at < share->end;) {
		struct hook_request *failed;
		const char *obstacle = lay_out(&work, at, &next, &failed);

		if (obstacle) {
			refuse(share->order, failed->group, obstacle);
			bytes_in_vain += work.layout.listing.bytes.count;
			if (bytes_in_vain > MOST_BYTES_IN_VAIN)
				refuse_rest_of_function(&work, failed->address, obstacle);
			continue;
		}
		bytes_in_vain = 0;
		at = next;
		share->placed_count += work.hooks.count;
		if (work.hooks.count == 0)
			continue;
		work.free_from = work.layout.listing.part.end;
		hook_distant_loops(&work);
		emit_layout(&share->piece, &work.layout, &work.hooks);
	}
	layout_free(&work.layout);
	VEC_FREE(work.hooks);
}

/* A share ends behind a large region, since a small one may need its neighbour's bytes. */
static bool may_begin_share(const struct patch_order *order, size_t at)
{
	const struct code_region *before = region_of(order, order->requests.items[at - 1].address);

	return before && order->requests.items[at].address >= before->padded_end &&
	       before->part.end - before->part.start > SHORT_JUMP_REACH;
}

static void divide_requests(const struct patch_order *order, share_list *shares)
{
	uint64_t start = 0;

	for (size_t first = 0, end; first < order->requests.count; first = end) {
		for (end = MIN(first + REQUESTS_IN_A_SHARE, order->requests.count);
		     end < order->requests.count && !may_begin_share(order, end);)
			end++;

		uint64_t code_end =
			end < order->requests.count
				? region_of(order, order->requests.items[end - 1].address)
					  ->padded_end
				: UINT64_MAX;

		*VEC_ADD(*shares) =
			(struct share){order,
				       first,
				       end,
				       {TAKE_LEAVING(start, code_end), code_end},
				       .piece.code_start = elf_lowest_address(order->map->file)};
	}
}

/* A group may have been refused in one place after it got stubs in another. Returns whether any. */
static bool discard_spoilt(const struct patch_order *order, share_list *shares)
{
	bool has_any = false;

	VEC_FOR (share, *shares) {
		size_t wanted_count = 0;

		for (size_t i = share->first; i < share->end; i++)
			wanted_count += !obstacle_of(order, &order->requests.items[i]);
		if (wanted_count == share->placed_count)
			continue;
		patch_piece_free(&share->piece);
		share->placed_count = share->is_done = 0;
		has_any = true;
	}
	return has_any;
}

/* The file, while the pieces are moved into it. */
struct assembly {
	const struct patch_order *order;
	int fd;
	bool has_failed;
	struct patch_file header;
	/* As offsets in the file: where the next piece's parts go. */
	struct patch_parts next;
	uint32_t edit_count;
	uint32_t stub_bytes;
	VEC(unsigned char) hooks;
};

static void put_part(struct assembly *assembly, void *offset, const void *from, size_t size)
{
	assembly->has_failed |=
		size > 0 && pwrite(assembly->fd, from, size, (off_t)offset) != (ssize_t)size;
}

#define APPEND(assembly, part, vec)                             \
	(put_part(assembly, (assembly)->next.part, (vec).items, \
		  (vec).count * sizeof(*(vec).items)),          \
	 (assembly)->next.part += (vec).count)

static void count_parts(struct patch_file *header, const share_list *shares)
{
	header->reach_start = INT64_MAX;
	VEC_FOR (share, *shares) {
		const struct patch_piece *piece = &share->piece;

		if (piece->edits.count == 0)
			continue;
		header->reach_start =
			(uint64_t)MIN((int64_t)header->reach_start, (int64_t)piece->reach.start);
		header->reach_end = MAX(header->reach_end, piece->reach.end);
		header->edit_count += piece->edits.count;
		header->unit_count += piece->units.count;
		header->row_count += piece->rows.count;
		header->fixup_count += piece->writer.fixups.count;
		header->stub_bytes += roundup(piece->writer.code.count, STUB_ALIGNMENT);
	}
	header->hooks_offset = roundup(header->stub_bytes, (uint32_t)getpagesize());
}

static void add_hook(struct assembly *assembly, struct patch_piece *piece,
		     const struct placed_hook *placed)
{
	const struct patch_order *order = assembly->order;
	struct patch_file *header = &assembly->header;
	struct patched_site *site = (void *)VEC_RESERVE(assembly->hooks, sizeof(*site));

	site->hook = (struct hook){0};
	order->write_hook(order->context, placed->number, placed->place, site);
	site->hook.address += (uint64_t)placed->distance;
	site->hook.shift = (int16_t)-placed->distance;
	site->hook.place = placed->place;
	site->hook.pushed_bytes = (int8_t)(site->hook.pushed_bytes + placed->pushed_bytes);
	site->hook.offset = header->hook_bytes;
	stub_machine_of(order->map->file)
		->link_hook(piece->writer.code.items + placed->link,
			    assembly->stub_bytes + placed->link,
			    header->hooks_offset + header->hook_bytes, header->hooks_offset);
	header->hook_bytes += hook_bytes(&site->hook);
	assembly->hooks.count += hook_bytes(&site->hook);
}

/* A thread may yet come back from these stubs when later patches have taken their place. */
static void move_fixups(struct assembly *assembly, struct patch_piece *piece)
{
	struct branch_targets *branch_targets = assembly->order->code->branch_targets;
	bool is_arm64 = stub_machine_of(assembly->order->map->file)->is_arm64;

	VEC_FOR (fixup, piece->writer.fixups) {
		unsigned char *place = piece->writer.code.items + (*fixup & ~FIXUP_IS_ADDRESS);
		uint32_t distance;

		memcpy(&distance, place, sizeof(distance));
		if (!(*fixup & FIXUP_IS_ADDRESS) && branch_targets && !is_arm64)
			mark_branch_target(branch_targets,
					   branch_targets->start +
						   (uint32_t)(*fixup + sizeof(distance) + distance -
							      branch_targets->start));
		if (!(*fixup & FIXUP_IS_ADDRESS))
			lengthen_jump(is_arm64, place, -(uint64_t)assembly->stub_bytes);
		*fixup += assembly->stub_bytes;
	}
}

static void append_piece(struct assembly *assembly, struct patch_piece *piece)
{
	struct patch_unit *unit = piece->units.items;
	struct patch_unit *end = unit + piece->units.count;

	for (uint32_t i = 0; i <= piece->hooks.count; i++) {
		for (; unit < end && unit->first_hook == i; unit++) {
			unit->first_hook = assembly->header.hook_bytes;
			unit->first_edit += assembly->edit_count;
		}
		if (i < piece->hooks.count)
			add_hook(assembly, piece, &piece->hooks.items[i]);
	}
	VEC_FOR (edit, piece->edits)
		edit->stub += edit->stub == NO_STUB ? 0 : assembly->stub_bytes;
	VEC_FOR (row, piece->rows)
		row->offset += assembly->stub_bytes;
	move_fixups(assembly, piece);
	put_part(assembly, assembly->next.stubs + assembly->stub_bytes, piece->writer.code.items,
		 piece->writer.code.count);
	APPEND(assembly, edits, piece->edits);
	APPEND(assembly, units, piece->units);
	APPEND(assembly, rows, piece->rows);
	APPEND(assembly, fixups, piece->writer.fixups);
	APPEND(assembly, hooks, assembly->hooks);
	assembly->hooks.count = 0;
	assembly->edit_count += piece->edits.count;
	assembly->stub_bytes += roundup(piece->writer.code.count, STUB_ALIGNMENT);
}

static int assemble(const struct patch_order *order, share_list *shares)
{
	int fd CLEANUP(close) = memfd_create("rust_perf-patches", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	const struct elf_file *file = order->map->file;
	struct assembly assembly = {
		order, fd,
		.header = {.code_start = elf_lowest_address(file),
			   .code_bytes = (uint32_t)(elf_code_end(file) - elf_lowest_address(file)),
			   .first_id = order->first_id,
			   .version = order->version,
			   .hook_bytes = sizeof(struct hook)}};
	struct patch_file *header = &assembly.header;

	count_parts(header, shares);
	assembly.next = patch_parts_at(header, 0);
	/* The first hook is for the runtime's own use. */
	*(struct hook *)VEC_RESERVE(assembly.hooks, sizeof(struct hook)) =
		(struct hook){.words = sizeof(struct hook) / sizeof(uint64_t)};
	assembly.hooks.count = sizeof(struct hook);
	VEC_FOR (share, *shares) {
		append_piece(&assembly, &share->piece);
		patch_piece_free(&share->piece);
	}
	VEC_FREE(assembly.hooks);
	put_part(&assembly, assembly.next.units,
		 &(struct patch_unit){.first_edit = header->edit_count,
				      .first_hook = header->hook_bytes},
		 sizeof(struct patch_unit));
	put_part(&assembly, NULL, header, sizeof(*header));
	return header->edit_count > 0 && !assembly.has_failed &&
			       fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) ==
				       0
		       ? TAKE_FD(fd)
		       : -1;
}

int build_patches(const struct patch_order *order)
{
	share_list shares = {0};

	divide_requests(order, &shares);
	do
		code_map_spread(order->map, shares.count, build_share, shares.items);
	while (discard_spoilt(order, &shares));

	int fd = assemble(order, &shares);

	VEC_FREE(shares);
	return fd;
}
