/*
 * A write through /proc/PID/mem reaches whatever lies at its address by then, so it is made only
 * where that is certain:
 *
 * - The executable is never unmapped. Our no-ops there are changed a byte at a time, in steps that
 * a thread may run between, and so need no pause.
 * - A library can be unloaded at any moment, and its address given to a buffer. So all that
 * concerns one is done in a pause, after a new look at the mappings and the code.
 *
 * Other edits cover several instructions. They need the pause too, in which each thread that stands
 * among those, and each context that a signal has interrupted there, is moved to its stub.
 */
#include "engine/injected/live_edits.h"

#include <string.h>
#include <sys/param.h>

#include "core/machine.h"
#include "engine/injected/semaphores.h"
#include "process/proc.h"
#include "process/remote/pause.h"

enum { X86_TEST = 0xa9, NEARBY_BYTES = 4096, LONGEST_RUN_BYTES = 32 << 20 };

/* Edits that depend on each other, or lie close, are made with one write. */
struct run {
	uint64_t address;
	size_t size;
	unsigned char *bytes;
};

struct editing {
	const struct code_change *change;
	struct remote *remote;
	/* By address. Those of a window with no door have checked bytes, but no size. */
	edit_list edits;
	uint32_t most_checked_bytes;
	bool is_in_executable;
	bool has_only_no_ops;
	bool may_have_islands;
	VEC(struct run) runs;
	/* Of the edits, those that the runs change. */
	edit_list due;
};

static void forget_runs(struct editing *editing)
{
	VEC_FOR (run, editing->runs)
		free(run->bytes);
	VEC_FREE(editing->runs);
	VEC_FREE(editing->due);
}

static void editing_free(struct editing *editing)
{
	forget_runs(editing);
	VEC_FREE(editing->edits);
}

static const uint8_t *wanted_bytes(const struct editing *editing, const struct code_edit *edit)
{
	return editing->change->direction == APPLY_EDITS ? edit->after : edit->before;
}

bool has_bias(const struct mapping *mapping, const struct elf_file *file, uint64_t bias)
{
	uint64_t linked_at;

	return elf_code_address(file, mapping->file_offset, &linked_at) &&
	       mapping->start - linked_at == bias;
}

/* An executable may have moved its code to huge pages, with our patches in it. */
static bool is_at_home(const struct editing *editing, const struct code_edit *edit,
		       const struct mapping **proven)
{
	const struct area_entry *entry = editing->change->area->entry;
	const struct mapping *home = mapping_at(&editing->remote->mappings, edit->address);

	if (!home || !home->is_code)
		return false;
	if (home != *proven && !editing->is_in_executable &&
	    (home->inode != entry->inode ||
	     (editing->change->file && !has_bias(home, editing->change->file, entry->bias))))
		return false;
	*proven = home;
	return true;
}

/* Also in the middle of a change, and with a uprobe on its first byte. */
static bool is_applied(const struct code_edit *edit, const unsigned char *now)
{
	if (IS_ARM64 || edit->size < PATCH_BYTES)
		return memcmp(now, edit->after, edit->size) == 0;
	return memcmp(now + 1, edit->after + 1, edit->size - 1U) == 0 ||
	       (edit->kind == EDIT_NO_OP && *now != *edit->before &&
		memcmp(now + 1, edit->before + 1, edit->size - 1U) == 0);
}

/* Takes edits from `*at` on. False if the code is not what they are to be applied to. */
static bool prepare_run(struct editing *editing, const edit_list *edits, size_t *at)
{
	bool is_undoing = editing->change->direction == UNDO_EDITS;
	const struct code_edit **first = &edits->items[*at];
	const struct code_edit **last = first;
	size_t due_before = editing->due.count;

	while (++*at < edits->count &&
	       (last[1]->address - last[0]->address < NEARBY_BYTES ||
		last[1]->unit == last[0]->unit) &&
	       last[1]->address - (*first)->address < LONGEST_RUN_BYTES)
		last++;

	struct run run = {(*first)->address,
			  .size = (*last)->address + (*last)->size - (*first)->address};
	unsigned char *bytes CLEANUP(free) = allocate(run.size + MAX_EDIT_BYTES, 1);

	if (!remote_read(editing->remote, run.address, bytes, run.size))
		return is_undoing;
	for (; first <= last; first++) {
		unsigned char *place = bytes + ((*first)->address - run.address);

		if (!is_undoing && memcmp(place, (*first)->before, (*first)->size) != 0)
			return false;
		if (is_undoing && !is_applied(*first, place))
			continue;
		memcpy(place, wanted_bytes(editing, *first), (*first)->size);
		*VEC_ADD(editing->due) = *first;
	}
	if (editing->due.count > due_before) {
		run.bytes = TAKE(bytes);
		*VEC_ADD(editing->runs) = run;
	}
	return true;
}

/* By the mappings as they were last read. */
static int prepare_runs(struct editing *editing, struct error *err)
{
	const struct code_change *change = editing->change;
	const struct mapping *proven = NULL;
	edit_list at_home = {0};
	bool is_whole = true;

	forget_runs(editing);
	VEC_FOR (edit, editing->edits) {
		if (!is_at_home(editing, *edit, &proven))
			is_whole = change->direction == UNDO_EDITS;
		else if ((*edit)->size)
			*VEC_PUSH(at_home) = *edit;
		if (!is_whole)
			break;
	}
	for (size_t at = 0; is_whole && at < at_home.count;)
		is_whole = prepare_run(editing, &at_home, &at);
	VEC_FREE(at_home);
	if (is_whole && (change->direction == UNDO_EDITS ||
			 semaphores_are_mapped(editing->remote, change->area, 0)))
		return 0;
	return fail_with(err, "try again", "the code of process %d changed as it was being patched",
			 editing->remote->pid);
}

static bool write_to_due(const struct editing *editing, const uint8_t *bytes, size_t at,
			 size_t size)
{
	bool has_worked = true;

	VEC_FOR (edit, editing->due)
		has_worked &= remote_write(editing->remote, (*edit)->address + at,
					   bytes ?: wanted_bytes(editing, *edit) + at, size);
	remote_serialise(editing->remote);
	return has_worked;
}

/* On x86-64 it is meanwhile a `test`, which takes any four bytes and changes only the flags. */
static int change_no_ops(const struct editing *editing, struct error *err)
{
	bool has_worked = IS_ARM64 || (write_to_due(editing, &(uint8_t){X86_TEST}, 0, 1) &&
				       write_to_due(editing, NULL, 1, PATCH_BYTES - 1));

	/* Twice, as QEMU 7.2 may go on running what it translated while a write was under way. */
	for (int round = 0; has_worked && round < 2; round++)
		has_worked = write_to_due(editing, NULL, 0, IS_ARM64 ? PATCH_BYTES : 1);
	return has_worked ? 0 : fail_to_write_remote(editing->remote, err);
}

static uint64_t moved_address(const struct editing *editing, uint64_t address)
{
	size_t at = VEC_LOWER_BOUND(edit, editing->edits, (*edit)->address <= address);
	uint64_t moved = address;

	while (moved == address && at-- > 0 &&
	       address - editing->edits.items[at]->address < editing->most_checked_bytes)
		if (address - editing->edits.items[at]->address <
		    editing->edits.items[at]->checked_bytes)
			moved = editing->change->move(editing->edits.items[at], address,
						      editing->change->context);
	return moved;
}

static bool move_threads(const struct editing *editing, struct pause *pause)
{
	VEC_FOR (place, pause->threads) {
		struct stopped_thread *thread = *place;
		uint64_t address = moved_address(editing, ADDRESS_OF(thread->registers));

		/* Behind a system call a patch can only begin, and the kernel may step back from
		 * there. */
		if (address == ADDRESS_OF(thread->registers) ||
		    read_last_call(editing->remote, &thread->registers, &(struct system_call){0}))
			continue;
		if (!address)
			return false;
		ADDRESS_OF(thread->registers) = address;
		if (!registers_write(thread->tid, &thread->registers))
			return false;
	}
	VEC_FOR (frame, pause->frames) {
		if (moved_address(editing, frame->address) == frame->address ||
		    !signal_frame_refresh(editing->remote, frame))
			continue;

		uint64_t address = moved_address(editing, frame->address);

		if (!address ||
		    !remote_write(editing->remote, frame->kept_at, &address, sizeof(address)))
			return false;
	}
	return true;
}

/* Nobody stands inside a jump, nor in an arm64 patch, which is one instruction. */
static bool may_hold_threads(const struct editing *editing)
{
	return !IS_ARM64 && (editing->change->direction == APPLY_EDITS ? !editing->has_only_no_ops
								       : editing->may_have_islands);
}

/* Semaphores are up only while the code is patched, which so tells of them after any kill. */
static void change_semaphores(const struct editing *editing, bool is_before_code)
{
	const struct code_change *change = editing->change;

	if (is_before_code && change->direction == UNDO_EDITS)
		lower_semaphores(change->residence, change->area);
	if (!is_before_code && change->direction == APPLY_EDITS)
		raise_semaphores(change->residence, change->area);
}

static int edit_in_pause(struct pause *pause, void *context, struct error *err)
{
	struct editing *editing = context;
	struct remote *remote = editing->remote;

	if (!editing->is_in_executable)
		proc_mappings(remote->pid, &remote->mappings);
	if (prepare_runs(editing, err) != 0)
		return -1;
	/* Its library is gone, or is one that was loaded anew. */
	if (editing->runs.count == 0)
		return 0;
	if (may_hold_threads(editing) && !move_threads(editing, pause))
		return fail_with(err, "try again",
				 "a thread of process %d stands where a patch would go",
				 remote->pid);
	if (!editing->is_in_executable)
		change_semaphores(editing, true);
	VEC_FOR (run, editing->runs)
		if (!remote_write(remote, run->address, run->bytes, run->size))
			return fail_to_write_remote(remote, err);
	if (!editing->is_in_executable)
		change_semaphores(editing, false);
	return 0;
}

static int compare_edits(const void *left, const void *right)
{
	return COMPARE((*(const struct code_edit *const *)left)->address,
		       (*(const struct code_edit *const *)right)->address);
}

static void gather_edits(struct editing *editing)
{
	struct proc_status status = {0};

	proc_read_thread_status(proc_live_thread(editing->remote->pid), &status);
	editing->is_in_executable = editing->has_only_no_ops = true;
	FOR_EACH_EDIT (edit, editing->change->area) {
		if (!edit->checked_bytes)
			continue;
		*VEC_PUSH(editing->edits) = edit;
		editing->most_checked_bytes = MAX(editing->most_checked_bytes, edit->checked_bytes);
		editing->is_in_executable &=
			edit->address >= status.code_start && edit->address < status.code_end;
		editing->may_have_islands |= edit->kind == EDIT_SHARED;
		editing->has_only_no_ops &= edit->kind == EDIT_NO_OP && edit->size == PATCH_BYTES;
	}
	VEC_SORT(editing->edits, compare_edits);
}

int change_code(const struct code_change *change, struct error *err)
{
	struct editing editing CLEANUP_IN_PLACE(editing_free) = {
		change, .remote = change->residence->remote};
	int result = 0;

	gather_edits(&editing);
	if (editing.edits.count == 0)
		return 0;
	if (prepare_runs(&editing, err) != 0)
		return -1;
	if (editing.is_in_executable)
		change_semaphores(&editing, true);
	if (editing.due.count == 0)
		return 0;
	return_thread(&change->residence->borrowed);
	if (editing.is_in_executable && editing.has_only_no_ops)
		result = change_no_ops(&editing, err);
	else
		result = run_in_pause((struct pause_request){editing.remote, edit_in_pause,
							     &editing, may_hold_threads(&editing)},
				      err);
	if (result == 0 && editing.is_in_executable)
		change_semaphores(&editing, false);
	return result;
}
