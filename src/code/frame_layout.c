/*
 * Whichever way a function takes to its return, it gives back the same stack. So one such way, with
 * each push, pop and addition counted, tells where the return address lies. A call that never
 * returns misleads, since other code follows it, so ways with fewer calls are tried first.
 *
 * A function that never returns is followed from its entry instead. With no symbols that is the
 * nearest place behind from which the code builds a frame, and makes no call without one.
 */
#include "code/frame_layout.h"

#include <sys/param.h>
#include <unistd.h>

#include "base/int_map.h"

enum { MOST_STEPS = 4096, FARTHEST_ENTRY_BYTES = 2048, WINDOW_BYTES = 512 };

struct way {
	uint64_t address;
	struct stack_registers registers;
	/* The stack pointer at the outermost call on it, if it has had any. */
	struct stack_value sp_at_call;
	bool has_called;
};

struct explorer {
	const struct elf_file *file;
	unsigned char window[WINDOW_BYTES];
	uint64_t window_start;
	size_t window_bytes;
	/* Taken from the end. Those behind a call wait in `later` until there is no other. */
	VEC(struct way) ways, later;
	struct int_map seen;
	size_t steps;
};

static void forget_ways(struct explorer *explorer)
{
	VEC_FREE(explorer->ways);
	VEC_FREE(explorer->later);
	int_map_free(&explorer->seen);
}

static void start_at(struct explorer *explorer, struct way way)
{
	forget_ways(explorer);
	*VEC_ADD(explorer->ways) = way;
}

static struct instruction follow(struct explorer *explorer, uint64_t address,
				 struct stack_registers *registers)
{
	uint64_t at = address - explorer->window_start;
	uint64_t offset;

	if (at > explorer->window_bytes ||
	    at + LONGEST_INSTRUCTION_BYTES > explorer->window_bytes) {
		ssize_t size = elf_file_offset(explorer->file, address, PF_X, &offset)
				       ? pread(explorer->file->fd, explorer->window, WINDOW_BYTES,
					       (off_t)offset)
				       : 0;

		explorer->window_start = address;
		explorer->window_bytes = (size_t)MAX(size, 0);
		at = 0;
	}
	return follow_instruction(explorer->file->header.e_machine, explorer->window + at,
				  explorer->window_bytes - at, address, registers);
}

static bool take_way(struct explorer *explorer, struct way *way)
{
	do {
		if (explorer->ways.count > 0) {
			*way = explorer->ways.items[--explorer->ways.count];
		} else if (explorer->later.count > 0) {
			*way = *explorer->later.items;
			VEC_REMOVE(explorer->later, 0);
		} else {
			return false;
		}
	} while (TAKE_LEAVING(*int_map_place(&explorer->seen, way->address), true));
	return true;
}

/* Gives each instruction that can be reached once, with the way as it arrives there. */
static bool explore(struct explorer *explorer, struct way *way, struct instruction *instruction)
{
	struct way next;

	do {
		if (explorer->steps++ >= MOST_STEPS || !take_way(explorer, way))
			return false;
		next = *way;
		*instruction = follow(explorer, way->address, &next.registers);
	} while (!instruction->length);
	if (instruction->flow == FLOW_JUMP) {
		next.address = instruction->target;
		*VEC_PUSH(explorer->ways) = next;
	}
	next.address = way->address + instruction->length;
	if (instruction->flow == FLOW_CALL) {
		if (!TAKE_LEAVING(next.has_called, true) ||
		    next.registers.sp.offset > next.sp_at_call.offset)
			next.sp_at_call = next.registers.sp;
		*VEC_PUSH(explorer->later) = next;
	} else if (falls_through(instruction)) {
		*VEC_PUSH(explorer->ways) = next;
	}
	return true;
}

static bool is_address(struct stack_value value, unsigned base)
{
	return value.base == base && !value.is_loaded;
}

struct frame_layout frame_layout_ahead(const struct elf_file *file, uint64_t address,
				       bool is_return_address)
{
	struct explorer explorer CLEANUP_IN_PLACE(forget_ways) = {.file = file};
	struct way way = {address, ENTERED_STACK_REGISTERS, {.base = BASE_SP}, is_return_address};
	struct frame_layout best = {0};

	start_at(&explorer, way);
	for (struct instruction last; explore(&explorer, &way, &last);) {
		struct stack_value sp = way.registers.sp;

		if ((last.flow != FLOW_RETURN && last.flow != FLOW_COMPUTED_JUMP) ||
		    !(is_address(sp, BASE_SP) || is_address(sp, BASE_FP)) ||
		    (sp.base == BASE_SP && sp.offset < 0))
			continue;

		/* A function that calls has a frame, as a rule, so this may be the next one. */
		bool is_frameless = way.has_called && sp.base == way.sp_at_call.base &&
				    sp.offset <= way.sp_at_call.offset;
		bool may_be_switch = last.flow == FLOW_COMPUTED_JUMP && !last.touches_target;
		struct frame_layout layout = {sp, way.registers.fp, is_frameless || may_be_switch};

		if (!layout.is_doubtful)
			return layout;
		if (!(is_frameless && may_be_switch) &&
		    (!best.return_slot.base || sp.offset > best.return_slot.offset))
			best = layout;
	}
	return best;
}

/* From the registers in terms of the entry's, to the frame in terms of the registers. */
static struct frame_layout layout_of(const struct stack_registers *registers)
{
	bool has_sp = is_address(registers->sp, BASE_SP);
	struct stack_value anchor = has_sp ? registers->sp : registers->fp;
	struct frame_layout layout = {0};

	if (!is_address(anchor, BASE_SP) || anchor.offset >= 0)
		return layout;
	layout.return_slot =
		(struct stack_value){has_sp ? BASE_SP : BASE_FP, false, -anchor.offset};
	if (is_address(registers->fp, BASE_FP))
		layout.callers_fp = registers->fp;
	else if (is_address(registers->fp_slot, BASE_SP))
		layout.callers_fp = (struct stack_value){layout.return_slot.base, true,
							 registers->fp_slot.offset - anchor.offset};
	return layout;
}

static struct frame_layout layout_from(struct explorer *explorer, uint64_t entry, uint64_t address)
{
	struct way way = {.address = entry, .registers = ENTERED_STACK_REGISTERS};

	start_at(explorer, way);
	for (struct instruction next; explore(explorer, &way, &next);) {
		struct stack_value sp = way.registers.sp;

		if (way.address == address)
			return layout_of(&way.registers);
		if (is_address(sp, BASE_SP) && sp.offset >= (next.flow == FLOW_CALL ? 0 : 1))
			break;
	}
	return (struct frame_layout){0};
}

struct frame_layout frame_layout_behind(const struct elf_file *file, uint64_t address)
{
	struct explorer explorer CLEANUP_IN_PLACE(forget_ways) = {.file = file};
	struct frame_layout layout = {0};
	VEC(uint64_t) entries CLEANUP_VEC = {0};
	bool may_begin = true;

	/* Decoding that starts inside an instruction falls into step after a few. */
	for (uint64_t at = address - MIN(address, FARTHEST_ENTRY_BYTES); at < address;) {
		struct instruction next = follow(&explorer, at, &(struct stack_registers){0});

		/* mold fills the room between functions with zeros. */
		if (may_begin && next.length && explorer.window[at - explorer.window_start] == 0) {
			at++;
			continue;
		}
		if (may_begin && next.length && !next.is_padding)
			*VEC_ADD(entries) = at;
		may_begin = !next.length || next.is_padding || next.flow == FLOW_CALL ||
			    !falls_through(&next);
		at += next.length ?: 1;
	}
	while (entries.count > 0 && !layout.return_slot.base)
		layout = layout_from(&explorer, entries.items[--entries.count], address);
	return layout;
}

/* The bytes of a direct call's distance may read as an indirect call, so that comes second. */
static struct instruction call_before(struct explorer *explorer, uint64_t return_address)
{
	static const uint8_t x86_lengths[] = {5, 2, 3, 4, 6, 7, 0};
	static const uint8_t arm64_lengths[] = {4, 0};
	uint64_t offset;

	for (const uint8_t *length = explorer->file->header.e_machine == EM_X86_64 ? x86_lengths
										   : arm64_lengths;
	     *length; length++) {
		struct instruction call =
			follow(explorer, return_address - *length, &(struct stack_registers){0});

		if (call.flow == FLOW_CALL && call.length == *length &&
		    (!call.target || elf_file_offset(explorer->file, call.target, PF_X, &offset)))
			return call;
	}
	return (struct instruction){0};
}

struct call_reach call_reach_before(const struct elf_file *file, uint64_t return_address)
{
	struct explorer explorer CLEANUP_IN_PLACE(forget_ways) = {.file = file};
	struct instruction next = call_before(&explorer, return_address);
	struct call_reach reach = {.callee = next.target,
				   .is_unbounded = next.length && !next.target};
	struct way way = {.address = next.target, .registers = ENTERED_STACK_REGISTERS};

	if (reach.callee)
		start_at(&explorer, way);
	while (!reach.is_unbounded && explore(&explorer, &way, &next)) {
		if (!reach.parts.count || VEC_LAST(reach.parts)->end != way.address)
			VEC_ADD(reach.parts)->start = way.address;
		VEC_LAST(reach.parts)->end = way.address + next.length;
		reach.has_switch |= next.flow == FLOW_COMPUTED_JUMP || next.flow == FLOW_SWITCH;
		reach.is_unbounded = next.flow == FLOW_COMPUTED_JUMP &&
				     (!way.registers.sp.base || !way.registers.sp.offset);
	}
	/* What lies beyond the search is as unknown as the cases of a switch. */
	reach.has_switch |= explorer.steps > MOST_STEPS;
	return reach;
}
