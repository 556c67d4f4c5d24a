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

enum { X86_TEST = 0xa9, LONGEST_CHAIN = 3, NEARBY_BYTES = 4096, LONGEST_RUN_BYTES = 32 << 20 };

/* Edits that lie close are made with one write. */
struct run {
	uint64_t address;
	size_t size;
	unsigned char *bytes;
};

struct step {
	const struct code_edit *edit;
	bool is_undone;
};

typedef VEC(struct step) step_list;

struct editing {
	const struct code_change *change;
	struct remote *remote;
	/* By address. Those of a window with no patch jump have checked bytes, but no size. */
	step_list steps;
	uint32_t most_checked_bytes;
	bool is_in_executable;
	bool has_only_no_ops;
	bool may_hold_threads;
	VEC(struct run) runs;
	/* Those that the runs make. */
	step_list due;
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
	VEC_FREE(editing->steps);
}

static const uint8_t *wanted_bytes(const struct step *step)
{
	return step->is_undone ? step->edit->before : step->edit->after;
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
	const struct code_change *change = editing->change;

	if (*proven && edit->address - (*proven)->start < (*proven)->end - (*proven)->start)
		return true;

	const struct mapping *home = mapping_at(&editing->remote->mappings, edit->address);

	if (edit->kind == EDIT_RELAY)
		return is_page_of_relays(editing->remote, edit->address);
	if (!home || !home->is_code ||
	    (!editing->is_in_executable &&
	     (home->inode != change->entry->inode ||
	      (change->file && !has_bias(home, change->file, change->entry->bias)))))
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

/* False if the code is not what an edit is to be applied to. */
static bool take_step(struct editing *editing, const struct step *step, unsigned char *place)
{
	const struct code_edit *edit = step->edit;

	if (step->is_undone ? !is_applied(edit, place)
			    : memcmp(place, edit->before, edit->size) != 0)
		return step->is_undone;
	memcpy(place, wanted_bytes(step), edit->size);
	*VEC_PUSH(editing->due) = *step;
	return true;
}

/* Takes steps from `*at` on, and first those that undo. */
static bool prepare_run(struct editing *editing, const step_list *steps, size_t *at)
{
	const struct step *first = &steps->items[*at];
	const struct step *last = first;
	struct run run = {first->edit->address, .size = first->edit->size};
	size_t due_before = editing->due.count;

	while (++*at < steps->count && last[1].edit->address - last->edit->address < NEARBY_BYTES &&
	       run.size < LONGEST_RUN_BYTES) {
		last++;
		run.size = MAX(run.size, last->edit->address + last->edit->size - run.address);
	}

	unsigned char *bytes CLEANUP(free) = allocate(run.size + MAX_EDIT_BYTES, 1);
	bool is_read = remote_read(editing->remote, run.address, bytes, run.size);

	for (int is_undone = true; is_undone >= 0; is_undone--)
		for (const struct step *step = first; step <= last; step++)
			if (step->is_undone == is_undone &&
			    !(is_read ? take_step(editing, step,
						  bytes + (step->edit->address - run.address))
				      : is_undone))
				return false;
	if (editing->due.count > due_before) {
		run.bytes = TAKE(bytes);
		*VEC_ADD(editing->runs) = run;
	}
	return true;
}

/* By the mappings as they were last read. */
static int prepare_runs(struct editing *editing, struct error *err)
{
	const struct mapping *proven = NULL;
	step_list at_home = {0};
	bool is_whole =
		editing->is_in_executable || editing->change->made.count == 0 ||
		!was_unloaded_since_read(editing->change->injection, editing->change->entry->bias);

	forget_runs(editing);
	VEC_FOR (step, editing->steps) {
		if (!is_at_home(editing, step->edit, &proven))
			is_whole &= step->is_undone;
		else if (step->edit->size)
			*VEC_PUSH(at_home) = *step;
	}
	for (size_t at = 0; is_whole && at < at_home.count;)
		is_whole = prepare_run(editing, &at_home, &at);
	VEC_FREE(at_home);
	if (is_whole && semaphores_are_mapped(editing->remote, &editing->change->made))
		return 0;
	return fail_with(err, "try again", "the code of process %d changed as it was being patched",
			 editing->remote->pid);
}

static bool write_to_due(const struct editing *editing, const uint8_t *bytes, size_t at,
			 size_t size)
{
	bool has_worked = true;

	VEC_FOR (step, editing->due)
		has_worked &= remote_write(editing->remote, step->edit->address + at,
					   bytes ?: wanted_bytes(step) + at, size);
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

/* Such a jump's bytes are about to mean something else. */
static bool is_island(const struct code_edit *edit)
{
	return (edit->kind == EDIT_SHARED || edit->kind == EDIT_RELAY) &&
	       edit->size == PATCH_BYTES && *edit->after == X86_LONG_JUMP;
}

/* Where a thread that is about to run that instruction must go on. 0 if there is no such place. */
static uint64_t moved_once(const struct editing *editing, uint64_t address)
{
	const struct code_change *change = editing->change;
	size_t at = VEC_LOWER_BOUND(step, editing->steps, step->edit->address <= address);
	bool is_covered = false;

	while (at-- > 0 &&
	       address - editing->steps.items[at].edit->address < editing->most_checked_bytes) {
		const struct step *step = &editing->steps.items[at];
		const struct code_edit *edit = step->edit;
		int32_t distance;

		memcpy(&distance, edit->after + 1, sizeof(distance));
		if (step->is_undone && edit->address == address && is_island(edit))
			return address + PATCH_BYTES + (uint64_t)(int64_t)distance;
		is_covered |= !step->is_undone && edit->kind != EDIT_NONE &&
			      address - edit->address < edit->checked_bytes &&
			      (address != edit->address || !edit->size);
	}
	return is_covered ? change->find_stub(change->context, address) : address;
}

/* A short jump may lead to an island, and that to a relay. */
static uint64_t moved_address(const struct editing *editing, uint64_t address)
{
	for (int hops = 0; address && hops < LONGEST_CHAIN; hops++)
		address = moved_once(editing, address);
	return address;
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

/* Semaphores are up only while the code is patched, which so tells of them after any kill. */
static int write_between_semaphores(const struct editing *editing, bool is_paused,
				    struct error *err)
{
	const struct code_change *change = editing->change;

	change->injection->has_written_code = true;
	lower_semaphores(&change->undone);
	if (!is_paused && editing->due.count > 0 && change_no_ops(editing, err) != 0)
		return -1;
	VEC_FOR (run, editing->runs)
		if (is_paused &&
		    !remote_write(editing->remote, run->address, run->bytes, run->size))
			return fail_to_write_remote(editing->remote, err);
	raise_semaphores(&change->made);
	mark_units_out(&change->undone);
	return 0;
}

static int edit_in_pause(struct pause *pause, void *context, struct error *err)
{
	struct editing *editing = context;
	struct remote *remote = editing->remote;

	if (!editing->is_in_executable)
		proc_mappings(remote->pid, &remote->mappings);
	if (prepare_runs(editing, err) != 0)
		return -1;
	if (editing->runs.count == 0) {
		mark_units_out(&editing->change->undone);
		return 0;
	}
	if (editing->may_hold_threads && !move_threads(editing, pause))
		return fail_with(err, "try again",
				 "a thread of process %d stands where a patch would go",
				 remote->pid);
	return write_between_semaphores(editing, true, err);
}

static int compare_steps(const void *left, const void *right)
{
	return COMPARE(((const struct step *)left)->edit->address,
		       ((const struct step *)right)->edit->address);
}

static void gather_steps(struct editing *editing, const unit_list *units, bool is_undone)
{
	struct proc_status status = {0};

	proc_read_thread_status(proc_live_thread(editing->remote->pid), &status);
	VEC_FOR (unit, *units) {
		FOR_EACH_EDIT (edit, *unit) {
			*VEC_PUSH(editing->steps) = (struct step){edit, is_undone};
			editing->most_checked_bytes =
				MAX(editing->most_checked_bytes, edit->checked_bytes);
			editing->is_in_executable &=
				edit->kind == EDIT_RELAY || (edit->address >= status.code_start &&
							     edit->address < status.code_end);
			editing->has_only_no_ops &=
				edit->kind == EDIT_NO_OP && edit->size == PATCH_BYTES;
			/* Nobody stands inside a jump, nor in an arm64 patch, which is one
			 * instruction. */
			editing->may_hold_threads |=
				!IS_ARM64 &&
				(is_undone ? is_island(edit) : edit->kind != EDIT_NO_OP);
		}
	}
}

int change_code(const struct code_change *change, struct error *err)
{
	/* No call may slip between the hooks that go and those that take their place. */
	bool is_replacing = change->undone.count > 0 && change->made.count > 0;
	struct editing editing CLEANUP_IN_PLACE(editing_free) = {change, change->injection->remote,
								 .is_in_executable = true,
								 .has_only_no_ops = !is_replacing};

	gather_steps(&editing, &change->undone, true);
	gather_steps(&editing, &change->made, false);
	VEC_SORT(editing.steps, compare_steps);
	if (prepare_runs(&editing, err) != 0)
		return -1;
	/* Its library is gone, or is one that was loaded anew. */
	if (editing.due.count == 0 && !editing.is_in_executable) {
		mark_units_out(&change->undone);
		return 0;
	}
	return_thread(&change->injection->borrowed);
	if (editing.is_in_executable && (editing.has_only_no_ops || editing.due.count == 0))
		return write_between_semaphores(&editing, false, err);
	return run_in_pause((struct pause_request){editing.remote, edit_in_pause, &editing,
						   editing.may_hold_threads},
			    err);
}
