/*
 * A function begins where a call leads, or after an end of the flow that no jump crosses. A jump to
 * or over a call's target is a tail call, or one to a cold part, and does not count.
 */
#include "code/function_starts.h"

#include <string.h>
#include <sys/param.h>

#include "code/instruction.h"

enum { LONGEST_SEARCH_BYTES = 4 << 20 };

/* What is known of each byte. */
enum { IS_CALLED = 1, FOLLOWS_END = 2 };

struct search {
	struct code_part part;
	unsigned char *marks;
	/* From the lower offset to the higher one. */
	VEC(struct code_part) jumps;
	bool is_after_end;
	const struct sections *sections;
	/* The last address that was taken, which a switch does of its table. */
	uint64_t table;
};

/* The table holds distances from itself. It ends at the latest where one leads far away. */
static void note_cases(struct search *search, uint64_t jump)
{
	enum { MOST_CASES = 256, FARTHEST_CASE_BYTES = 1 << 13 };
	struct cursor cases = data_at(search->sections, search->table);

	for (int i = 0; i < MOST_CASES; i++) {
		uint64_t target =
			search->table + (uint64_t)cursor_signed(&cases, 4) - search->part.start;

		if (cases.has_failed || target >= search->part.end - search->part.start ||
		    MAX(jump, target) - MIN(jump, target) > FARTHEST_CASE_BYTES)
			break;
		*VEC_ADD(search->jumps) = (struct code_part){MIN(jump, target), MAX(jump, target)};
	}
}

static void note(struct search *search, const struct instruction *next)
{
	uint64_t at = next->address - search->part.start;
	uint64_t target = next->target - search->part.start;

	if (next->is_padding)
		return;
	search->marks[at] |= search->is_after_end ? FOLLOWS_END : 0;
	search->is_after_end = !falls_through(next);
	if (next->flow == FLOW_ONWARD && next->target && !next->touches_target)
		search->table = next->target;
	if ((next->flow == FLOW_COMPUTED_JUMP || next->flow == FLOW_SWITCH) && !next->target &&
	    search->table)
		note_cases(search, at);
	if (search->is_after_end)
		search->table = 0;
	if (target >= search->part.end - search->part.start)
		return;
	if (next->flow == FLOW_CALL)
		search->marks[target] |= IS_CALLED;
	else if (next->flow == FLOW_JUMP)
		*VEC_ADD(search->jumps) = (struct code_part){MIN(at, target), MAX(at, target)};
}

/* mold fills the room between functions with zeros, which x86 would take for instructions. */
static bool is_filler(const struct search *search, int machine, const unsigned char *code)
{
	return machine == EM_X86_64 && code[0] == 0 && (search->is_after_end || code[1] == 0);
}

static void sweep(struct search *search, int machine, const unsigned char *bytes, size_t size)
{
	enum { BYTES_AT_ONCE = 512 };
	instruction_outline outlines[BYTES_AT_ONCE + 1];
	struct instruction next;

	for (size_t at = 0; at < size;) {
		size_t first = at;

		outline_code(machine, bytes + at, MIN(size - at, BYTES_AT_ONCE), outlines);
		for (size_t i = 0; outlines[i] && !is_filler(search, machine, bytes + at); i++) {
			decode_code(machine, (instruction_outline[]){outlines[i], 0}, bytes + at,
				    search->part.start + at, &next);
			note(search, &next);
			at += next.length;
		}
		for (; at < size && is_filler(search, machine, bytes + at); at++)
			search->is_after_end = true;
		if (at == first)
			at += machine == EM_X86_64 ? 1 : sizeof(uint32_t);
	}
}

static void join_across(unsigned char *marks, const struct code_part *jump)
{
	enum { LONGEST_JUMP_BYTES = 1 << 14 };

	if (jump->end - jump->start > LONGEST_JUMP_BYTES)
		return;
	for (uint64_t at = jump->start; at <= jump->end; at++)
		if (marks[at] & IS_CALLED)
			return;
	memset(marks + jump->start + 1, 0, jump->end - jump->start);
}

static void search_part(struct function_starts *starts, const struct sections *sections,
			struct code_part part)
{
	const struct elf_file *file = sections->file;
	size_t size = part.end - part.start;
	unsigned char *bytes CLEANUP(free) = allocate(size + DECODING_SLACK + 1, 1);
	unsigned char *marks CLEANUP(free) = allocate(size, 1);
	struct search search = {part, marks, .is_after_end = true, .sections = sections};
	size_t index = VEC_LOWER_BOUND(start, starts->list, *start < part.start);

	if (elf_read_code(file, part.start, bytes, size))
		sweep(&search, file->header.e_machine, bytes, size);
	VEC_FOR (jump, search.jumps)
		join_across(marks, jump);
	VEC_FREE(search.jumps);
	for (size_t at = 0; at < size; at++)
		if (marks[at])
			*VEC_INSERT(starts->list, index++) = part.start + at;
}

static uint64_t start_between(struct function_starts *starts, const struct elf_file *file,
			      const unwind_table *known, uint64_t address)
{
	struct sections sections CLEANUP_IN_PLACE(sections_free);
	size_t next = VEC_LOWER_BOUND(entry, *known, entry->part.start <= address);

	sections_read(&sections, file);

	const struct section *home = section_at(&sections, address);

	if (!home || !home->is_code)
		return 0;

	struct code_part part = {
		MAX(home->start, next > 0 ? known->items[next - 1].part.end : 0),
		MIN(home->end, next < known->count ? known->items[next].part.start : UINT64_MAX)};

	if (address < part.start || part.end - part.start > LONGEST_SEARCH_BYTES)
		return 0;
	if (!TAKE_LEAVING(*int_map_place(&starts->searched, part.start), true))
		search_part(starts, &sections, part);

	size_t after = VEC_LOWER_BOUND(start, starts->list, *start <= address);

	return after > 0 && starts->list.items[after - 1] >= part.start
		       ? starts->list.items[after - 1]
		       : 0;
}

uint64_t function_start_at(struct function_starts *starts, struct frame_rules *rules,
			   uint64_t address)
{
	return frame_rules_function_at(rules, address)
		       ?: start_between(starts, rules->file, &rules->functions, address);
}

void function_starts_free(struct function_starts *starts)
{
	VEC_FREE(starts->list);
	int_map_free(&starts->searched);
}
