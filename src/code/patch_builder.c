#include "code/patch_builder.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

enum { STUB_ALIGNMENT = 16 };

/* A region that is laid out, while its stubs are written. */
struct emission {
	struct patch_builder *builder;
	const struct stub_machine *machine;
	const struct layout *layout;
	/* In the order in which they run. */
	struct hook_request *hooks;
	struct hook_request *end_of_hooks;
};

static const struct stub_machine *machine_of(const struct patch_builder *builder)
{
	return builder->file->header.e_machine == EM_X86_64 ? &x86_stubs : &arm64_stubs;
}

static uint32_t next_offset(const struct patch_builder *builder)
{
	return (uint32_t)builder->writer.code.count;
}

static void add_row(struct patch_builder *builder, uint64_t address, int kind, bool is_in_call)
{
	struct stub_row row = {next_offset(builder),
			       (uint32_t)(address - builder->header.code_start), kind, is_in_call};
	const struct stub_row *last = builder->rows.count ? VEC_LAST(builder->rows) : NULL;

	if (kind != ROW_COPY || !last || last->kind != ROW_COPY ||
	    row.offset - last->offset != row.address - last->address)
		*VEC_PUSH(builder->rows) = row;
}

static void add_label(struct patch_builder *builder, uint64_t address, bool is_past_entry)
{
	*int_map_place(&builder->labels, 2 * address + is_past_entry) = next_offset(builder) + 1;
}

static void put_jump(struct emission *emission, uint64_t target, int kind)
{
	struct stub_writer *writer = &emission->builder->writer;

	put_code(writer, emission->machine->jump, emission->machine->jump_bytes);
	*VEC_PUSH(writer->links) =
		(struct stub_link){(uint32_t)(writer->code.count - sizeof(uint32_t)), kind, target};
}

static void put_hook(struct emission *emission, const struct hook_request *request)
{
	struct patch_builder *builder = emission->builder;
	const struct instruction *beside = &emission->layout->listing.code.items[request->index];
	struct hook_call call = {(uint32_t)builder->hooks.count, request->registers,
				 request->place != PLACE_OWN_NO_OP, request->timing == RUN_IN_CALL};
	struct hook *hook = builder->add_hook(builder, request);

	hook->address = beside->address + (request->timing == RUN_AFTER ? beside->length : 0);
	hook->pushed_bytes = request->pushed_bytes;
	add_row(builder, hook->address, ROW_HOOK, call.is_in_call);
	emission->machine->put_hook(&builder->writer, call);
}

static struct hook_request *first_hook_at(const struct emission *emission, uint32_t index)
{
	VEC(struct hook_request) all = {emission->hooks,
					(size_t)(emission->end_of_hooks - emission->hooks), 0};

	return emission->hooks + VEC_LOWER_BOUND(hook, all, hook->index < index);
}

static bool is_hook_at(const struct emission *emission, const struct hook_request *hook,
		       uint32_t index, enum hook_timing timing)
{
	return hook < emission->end_of_hooks && hook->index == index && hook->timing == timing;
}

/* Returns the hooks that are left. */
static struct hook_request *put_instruction(struct emission *emission, uint32_t index,
					    struct hook_request *hook)
{
	struct patch_builder *builder = emission->builder;
	const struct instruction *instruction = &emission->layout->listing.code.items[index];
	const unsigned char *bytes =
		listing_bytes(&emission->layout->listing, instruction->address);
	struct stub_link jump = {.kind = LINK_TO_CODE, .target = instruction->target};
	uint32_t begun = 0;

	for (; is_hook_at(emission, hook, index, RUN_BEFORE) && hook->place < PLACE_EXIT; hook++) {
		put_hook(emission, hook);
		if (hook->place == PLACE_ENTRY)
			add_label(builder, hook->address, true);
	}
	if (instruction->condition) {
		add_row(builder, instruction->address, ROW_JUMP, false);
		begun = emission->machine->put_if(&builder->writer, instruction, bytes);
	}
	for (; is_hook_at(emission, hook, index, RUN_BEFORE); hook++) {
		if (hook->place == PLACE_LOOP)
			jump = (struct stub_link){.kind = LINK_PAST_ENTRY, .target = hook->entry};
		else
			put_hook(emission, hook);
	}
	add_row(builder, instruction->address,
		instruction->flow == FLOW_JUMP || emission->machine->is_arm64 ? ROW_JUMP : ROW_COPY,
		false);
	if (instruction->flow == FLOW_JUMP)
		put_jump(emission, jump.target, jump.kind);
	else if (!instruction->is_padding)
		emission->machine->put_copy(&builder->writer, instruction, bytes);
	if (instruction->condition)
		emission->machine->end_if(&builder->writer, begun);
	for (; is_hook_at(emission, hook, index, RUN_AFTER); hook++)
		put_hook(emission, hook);
	return hook;
}

static struct code_edit *add_edit(struct emission *emission, uint64_t address, const void *after,
				  uint8_t size, uint32_t checked_bytes)
{
	const struct listing *listing = &emission->layout->listing;
	struct code_edit *edit = VEC_ADD(emission->builder->edits);
	const unsigned char *bytes = edit->before;

	if (part_holds(listing->part, address))
		bytes = listing_bytes(listing, address);
	else
		elf_read_code(emission->builder->file, address, edit->before, size);
	edit->address = address;
	edit->checked_bytes = MAX(checked_bytes, size);
	edit->checksum = checksum_of_code(bytes, edit->checked_bytes);
	edit->stub = NO_STUB;
	edit->unit = emission->builder->unit;
	edit->kind = EDIT_SHARED;
	edit->size = size;
	memmove(edit->before, bytes, size);
	memcpy(edit->after, after, size);
	return edit;
}

static bool is_own_no_op(const struct emission *emission, const struct window *window)
{
	const struct hook_request *hook = first_hook_at(emission, window->first);
	const struct hook_request *end = first_hook_at(emission, window->first + 1);

	if (window->is_shared || window->first != window->last || hook == end ||
	    window->door_bytes != emission->machine->jump_bytes)
		return false;
	while (hook < end && hook->place == PLACE_OWN_NO_OP)
		hook++;
	return hook == end;
}

static void add_door(struct emission *emission, const struct window *window, uint32_t stub,
		     uint32_t first_hook)
{
	const struct stub_machine *machine = emission->machine;
	const struct instruction *first = &emission->layout->listing.code.items[window->first];
	const struct instruction *last = &emission->layout->listing.code.items[window->last];
	uint32_t size = (uint32_t)(last->address + last->length - first->address);
	const uint8_t short_jump[] = {0xeb, (uint8_t)(window->island - first->address - 2)};
	struct code_edit *door;

	if (window->island) {
		add_edit(emission, window->island, machine->jump, machine->jump_bytes, 0)->stub =
			stub;
		door = add_edit(emission, first->address, short_jump, sizeof(short_jump), size);
	} else {
		door = add_edit(emission, first->address, machine->jump, window->door_bytes, size);
		door->stub = window->door_bytes ? stub : NO_STUB;
	}
	door->first_hook = first_hook;
	door->end_of_hooks = (uint32_t)emission->builder->hooks.count;
	if (!window->is_shared)
		door->kind = is_own_no_op(emission, window) ? EDIT_NO_OP : EDIT_ALONE;
}

static void put_window(struct emission *emission, const struct window *window)
{
	static const unsigned char zeros[STUB_ALIGNMENT];
	struct patch_builder *builder = emission->builder;
	const struct instruction *code = emission->layout->listing.code.items;
	struct hook_request *hook = first_hook_at(emission, window->first);
	uint32_t first_hook = (uint32_t)builder->hooks.count;

	put_code(&builder->writer, zeros, -builder->writer.code.count % STUB_ALIGNMENT);

	uint32_t stub = next_offset(builder);

	for (uint32_t index = window->first; index <= window->last; index++) {
		if (emission->layout->slots.items[index].flags & SLOT_JUMPED_TO)
			add_label(builder, code[index].address, false);
		hook = put_instruction(emission, index, hook);
	}
	if (falls_through(&code[window->last])) {
		uint64_t next = code[window->last].address + code[window->last].length;

		add_row(builder, next, ROW_JUMP, false);
		put_jump(emission, next, LINK_TO_CODE);
	}
	add_door(emission, window, stub, first_hook);
}

/* The call keeps its length, and so its return address. A longer one gets an idle prefix. */
static struct hook_request *aim_call(struct emission *emission, struct hook_request *hook)
{
	static const unsigned char call[] = {0x67, 0xe8, 0, 0, 0, 0};
	struct patch_builder *builder = emission->builder;
	uint32_t index = hook->index;
	const struct instruction *old = &emission->layout->listing.code.items[index];

	add_edit(emission, old->address, call + sizeof(call) - old->length, old->length, 0)->stub =
		next_offset(builder);
	for (; is_hook_at(emission, hook, index, RUN_IN_CALL); hook++)
		put_hook(emission, hook);
	add_row(builder, old->address, ROW_JUMP, true);
	if (old->touches_target)
		*VEC_PUSH(builder->writer.links) =
			(struct stub_link){put_code(&builder->writer, "\xff\x25\0\0\0\0", 6) + 2,
					   LINK_TO_DATA, old->target};
	else
		put_jump(emission, old->target, LINK_TO_CODE);
	return hook;
}

static void aim_jumps_at_hidden_code(struct emission *emission)
{
	const struct layout *layout = emission->layout;

	for (uint32_t i = 0; i < layout->slots.count; i++) {
		const struct instruction *jump = &layout->listing.code.items[i];

		if (layout->slots.items[i].window || hidden_target_of(layout, i) == NO_INDEX)
			continue;

		uint64_t label = int_map_get(&emission->builder->labels, 2 * jump->target);

		add_edit(emission, jump->address + jump->distance_at, "\0\0\0", sizeof(int32_t), 0)
			->stub = (uint32_t)label - 1;
	}
}

static int compare_by_address(const void *left, const void *right)
{
	const struct hook_request *a = left;
	const struct hook_request *b = right;

	if (a->address != b->address)
		return COMPARE(a->address, b->address);
	if ((a->place >= PLACE_EXIT) != (b->place >= PLACE_EXIT))
		return COMPARE(a->place, b->place);
	return COMPARE(a->number, b->number);
}

static int compare_by_turn(const void *left, const void *right)
{
	const struct hook_request *a = left;
	const struct hook_request *b = right;

	if (a->index != b->index)
		return COMPARE(a->index, b->index);
	return a->timing != b->timing ? COMPARE(a->timing, b->timing) : compare_by_address(a, b);
}

static void emit(struct patch_builder *builder, const struct layout *layout, hook_requests *hooks)
{
	struct emission emission = {builder, machine_of(builder), layout, hooks->items,
				    hooks->items + hooks->count};
	/* Stubs are longer than a byte, so no two units have one number. */
	uint32_t unit = next_offset(builder);
	bool hides_targets = false;

	VEC_SORT(*hooks, compare_by_turn);
	VEC_FOR (window, layout->windows) {
		builder->unit = is_own_no_op(&emission, window) ? next_offset(builder) + 1 : unit;
		put_window(&emission, window);
		hides_targets |= window->is_shared;
	}
	builder->unit = unit;
	for (struct hook_request *hook = emission.hooks; hook < emission.end_of_hooks;)
		hook = hook->timing == RUN_IN_CALL ? aim_call(&emission, hook) : hook + 1;
	if (hides_targets)
		aim_jumps_at_hidden_code(&emission);
}

struct build {
	struct patch_builder *builder;
	struct entrances entrances;
	struct layout layout;
	/* Those of the region at hand. */
	hook_requests hooks;
	/* By group. */
	bool *has_stubs;
	/* A group that has stubs was refused afterwards. */
	bool is_spoilt;
	bool has_go_code;
};

static void refuse(struct build *build, uint32_t group, const char *obstacle)
{
	const char **known = &build->builder->obstacles.items[group];

	build->is_spoilt |= !*known && build->has_stubs[group];
	*known = *known ?: obstacle;
}

/* Takes the requests from `first` that lie before `end`, and returns how many it passed. */
static size_t gather(struct build *build, size_t first, uint64_t end)
{
	const struct patch_builder *builder = build->builder;
	size_t at = first;

	build->hooks.count = 0;
	for (; at < builder->requests.count && builder->requests.items[at].address < end; at++)
		if (!builder->obstacles.items[builder->requests.items[at].group])
			*VEC_PUSH(build->hooks) = builder->requests.items[at];
	return at - first;
}

/* Returns why one of the gathered hooks, which it sets `*failed` to, has no place. */
static const char *lay_out(struct build *build, const struct code_region *region,
			   struct hook_request **failed)
{
	hook_requests *hooks = &build->hooks;

	*failed = hooks->items;
	if (region && build->has_go_code)
		return "the file has Go code, whose runtime allows no other code on its stacks";
	if (region)
		return lay_out_region(&build->layout, &build->entrances, region,
				      &build->builder->noted, hooks->items, hooks->count, failed);
	build->layout.region = NULL;
	VEC_FOR (hook, *hooks)
		if ((*failed = hook)->place != PLACE_OWN_NO_OP)
			return "no symbol and no unwind table tells where its function lies";
	return lay_out_no_op(&build->layout, build->builder->file, hooks->items, hooks->count)
		       ? NULL
		       : "the no-op that its macro left for the patch has been changed";
}

static size_t build_region(struct build *build, size_t first)
{
	uint64_t address = build->builder->requests.items[first].address;
	const struct code_region *region = region_at(&build->entrances, address);
	struct hook_request *failed;

	if (region && !region->is_wanted)
		region = NULL;
	for (const char *obstacle;; refuse(build, failed->group, obstacle)) {
		size_t count = gather(build, first, region ? region->part.end : address + 1);

		if (build->hooks.count == 0)
			return count;
		obstacle = lay_out(build, region, &failed);
		if (obstacle)
			continue;
		VEC_FOR (hook, build->hooks)
			build->has_stubs[hook->group] = true;
		layout_claim_padding(&build->layout);
		if (!build->is_spoilt)
			emit(build->builder, &build->layout, &build->hooks);
		return count;
	}
}

static void reach(struct patch_file *header, uint64_t address)
{
	header->reach_start = MIN(header->reach_start, address);
	header->reach_end = MAX(header->reach_end, address);
}

static void resolve_links(struct patch_builder *builder)
{
	const struct stub_machine *machine = machine_of(builder);
	struct stub_writer *writer = &builder->writer;
	struct patch_file *header = &builder->header;

	header->reach_start = UINT64_MAX;
	header->hooks_offset = (uint32_t)roundup(writer->code.count, (size_t)getpagesize());
	VEC_FOR (edit, builder->edits)
		reach(header, edit->address);
	VEC_FOR (link, writer->hook_links)
		machine->link_hook(writer->code.items, link->at,
				   header->hooks_offset + link->offset, header->hooks_offset);
	VEC_FOR (link, writer->links) {
		uint64_t label =
			link->kind == LINK_TO_DATA
				? 0
				: int_map_get(&builder->labels,
					      2 * link->target + (link->kind == LINK_PAST_ENTRY));

		aim_jump(machine->is_arm64, writer->code.items + link->at, link->at,
			 label ? label - 1 : link->target);
		if (label)
			continue;
		*VEC_PUSH(writer->fixups) = link->at;
		reach(header, link->target);
	}
	header->edit_count = (uint32_t)builder->edits.count;
	header->row_count = (uint32_t)builder->rows.count;
	header->fixup_count = (uint32_t)writer->fixups.count;
	header->stub_bytes = (uint32_t)writer->code.count;
	header->hook_bytes = (uint32_t)builder->hooks.count;
}

static void find_regions(struct build *build)
{
	struct patch_builder *builder = build->builder;

	if (!builder->map || !entrances_begin(&build->entrances, builder->map))
		return;
	build->has_go_code = section_named(&builder->map->sections, ".go.buildinfo");
	VEC_FOR (request, builder->requests) {
		struct code_region *region = region_at(&build->entrances, request->address);

		if (region && request->place != PLACE_OWN_NO_OP)
			region->is_wanted = true;
	}
	if (!machine_of(builder)->is_arm64)
		entrances_find(&build->entrances);
}

static void discard_output(struct patch_builder *builder)
{
	struct stub_writer *writer = &builder->writer;

	writer->code.count = writer->links.count = writer->hook_links.count = writer->fixups.count =
		0;
	builder->edits.count = builder->rows.count = builder->hooks.count = 0;
	int_map_free(&builder->labels);
}

void patch_builder_build(struct patch_builder *builder)
{
	struct build build = {.builder = builder,
			      .has_stubs = allocate(builder->obstacles.count + 1, sizeof(bool))};

	VEC_SORT(builder->requests, compare_by_address);
	builder->header.code_start = elf_lowest_address(builder->file);
	find_regions(&build);
	do {
		discard_output(builder);
		int_map_free(&build.layout.used_padding);
		memset(build.has_stubs, false, builder->obstacles.count);
		build.is_spoilt = false;
		/* The first hook is for the agent's own use. */
		((struct hook *)patch_builder_hook_room(builder, sizeof(struct hook)))->kind =
			HOOK_CALL;
		for (size_t at = 0; at < builder->requests.count;)
			at += build_region(&build, at);
	} while (build.is_spoilt);
	resolve_links(builder);
	entrances_free(&build.entrances);
	layout_free(&build.layout);
	VEC_FREE(build.hooks);
	free(build.has_stubs);
}

void *patch_builder_hook_room(struct patch_builder *builder, size_t size)
{
	void *room = memset(VEC_RESERVE(builder->hooks, size), 0, size);

	builder->hooks.count += size;
	return room;
}

#define PIECE_OF(vec)                                           \
	{                                                       \
		(vec).items, (vec).count * sizeof(*(vec).items) \
	}

int patch_builder_save(const struct patch_builder *builder)
{
	const struct iovec pieces[] = {{(void *)&builder->header, sizeof(builder->header)},
				       PIECE_OF(builder->edits),
				       PIECE_OF(builder->rows),
				       PIECE_OF(builder->writer.fixups),
				       PIECE_OF(builder->writer.code),
				       PIECE_OF(builder->hooks)};
	int fd CLEANUP(close) = memfd_create("rust_perf-patches", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	size_t size = 0;

	for (size_t i = 0; i < COUNT_OF(pieces); i++)
		size += pieces[i].iov_len;
	return builder->edits.count > 0 && writev(fd, pieces, COUNT_OF(pieces)) == (ssize_t)size &&
			       fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) ==
				       0
		       ? TAKE_FD(fd)
		       : -1;
}

void patch_builder_free(struct patch_builder *builder)
{
	int_map_free(&builder->noted);
	VEC_FREE(builder->requests);
	VEC_FREE(builder->obstacles);
	VEC_FREE(builder->hooks);
	VEC_FREE(builder->writer.code);
	VEC_FREE(builder->writer.links);
	VEC_FREE(builder->writer.hook_links);
	VEC_FREE(builder->writer.fixups);
	VEC_FREE(builder->edits);
	VEC_FREE(builder->rows);
	int_map_free(&builder->labels);
}
