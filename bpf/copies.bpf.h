/*
 * Holds a thread that puts a copy in the place of probed code, until the copy's breakpoints are
 * out. src/engine/kernel/code_copies.h has the reason, and the other half.
 *
 * Such a thread unmaps or replaces a range of the code, and then makes the copy executable
 * there: with mremap, with mprotect, or with an mmap of a file that has no name. It is held before
 * that call takes a lock. A tracepoint may not sleep, so it spins, which the process cannot see. If
 * no answer comes in time, or the copy is not in memory yet, the process is stopped after the call.
 */
#pragma once

#include "bpf/pids.bpf.h"

#include <bpf/bpf_tracing.h>

#define SPIN_PATIENCE_NS 200000000ULL

/* bpf_loop takes no more turns than this. */
enum { SPIN_TURNS = 1 << 23 };

/* By real inode: rust_perf's descriptor of the file. */
HASH_MAP(uint64_t, int, MAX_PROBED_FILES) probed_files SEC(".maps");
/* The range of a probed file that a thread has unmapped last. */
TASK_MAP(struct code_copy) unmapped_code SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 * 1024);
} code_copies SEC(".maps");

/* Each is a ticket plus an `enum hold_state`. */
uint64_t holds[MAX_HOLDS];
uint64_t last_ticket;

static long locate(struct task_struct *task, struct vm_area_struct *mapping, struct code_copy *code)
{
	code->range.real_inode = (uint64_t)BPF_CORE_READ(mapping, vm_file, f_inode);
	code->range.file_offset =
		mapping->vm_pgoff * config.page_bytes + code->address - mapping->vm_start;
	return 0;
}

/* A library that is being loaded or unloaded is unmapped beyond its code, and is no copy later. */
static long locate_code(struct task_struct *task, struct vm_area_struct *mapping,
			struct code_copy *code)
{
	enum { IS_EXECUTABLE = 4 };
	uint64_t end = code->address + code->range.size_bytes;

	locate(task, mapping, code);
	if ((code->address >= BPF_CORE_READ(task, mm, end_code) ||
	     end <= BPF_CORE_READ(task, mm, start_code)) &&
	    (end > mapping->vm_end || !(BPF_CORE_READ(mapping, vm_flags) & IS_EXECUTABLE)))
		code->range.size_bytes = 0;
	return 0;
}

static __noinline void note_unmapping(uint64_t address, uint64_t size)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct code_copy code = {.address = address, .range.size_bytes = size};

	bpf_find_vma(task, address, locate_code, &code, 0);

	const int *fd = bpf_map_lookup_elem(&probed_files, &code.range.real_inode);

	if (fd && !code.range.size_bytes) {
		bpf_task_storage_delete(&unmapped_code, task);
		return;
	}

	struct code_copy *kept =
		fd ? bpf_task_storage_get(&unmapped_code, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE)
		   : NULL;

	if (kept) {
		*kept = code;
		kept->file_fd = *fd;
	}
}

struct spin {
	uint64_t ticket;
	uint64_t deadline_ns;
};

static long spin_once(uint32_t turn, const struct spin *spin)
{
	return LOAD_ONCE(holds[hold_index(spin->ticket)]) != spin->ticket + HOLD_SPINS ||
	       bpf_ktime_get_ns() > spin->deadline_ns;
}

/* False if the memory has turned out to be no copy. */
SHARED bool hold(struct code_copy *copy)
{
	struct spin spin = {__sync_add_and_fetch(&last_ticket, HOLD_STATES),
			    bpf_ktime_get_ns() + SPIN_PATIENCE_NS};
	uint64_t *state = &holds[hold_index(spin.ticket)];

	copy->ticket = spin.ticket;
	*state = spin.ticket + (copy->source ? HOLD_SPINS : HOLD_IS_STOPPED);
	if (bpf_ringbuf_output(&code_copies, copy, sizeof(*copy), BPF_RB_FORCE_WAKEUP) != 0)
		return true;
	bpf_loop(SPIN_TURNS, spin_once, &spin, 0);
	__sync_val_compare_and_swap(state, spin.ticket + HOLD_SPINS, spin.ticket + HOLD_IS_STOPPED);
	if (LOAD_ONCE(*state) == spin.ticket + HOLD_IS_STOPPED)
		bpf_send_signal(SIGSTOP);
	return LOAD_ONCE(*state) != spin.ticket + HOLD_FOUND_NO_COPY;
}

/* The range is about to get the memory that now lies at `source`, which may be 0 for none. */
static __noinline void hold_if_unmapped(uint64_t address, uint64_t size, uint64_t source)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct code_copy *unmapped = bpf_task_storage_get(&unmapped_code, task, 0, 0);

	if (!unmapped || address >= unmapped->address + unmapped->range.size_bytes ||
	    unmapped->address >= address + size)
		return;

	struct code_copy copy = *unmapped;
	struct code_copy there = {.address = source};
	uint64_t end = copy.address + copy.range.size_bytes;
	bool is_last = address + size >= end;

	/* The file itself may be back, with breakpoints that the kernel knows. */
	bpf_find_vma(task, source, locate, &there, 0);
	if (there.range.real_inode == copy.range.real_inode)
		return;
	if (address > copy.address) {
		copy.range.file_offset += address - copy.address;
		copy.address = address;
	}
	copy.range.size_bytes = (is_last ? end : address + size) - copy.address;
	copy.source = source ? source + copy.address - address : 0;
	copy.tid = visible_tid(task);

	struct copy_event sent = {{PROCESS_COPIED_CODE, visible_pid(task), {0}}, copy.range};
	bool is_copy = copy.tid && hold(&copy);

	if (is_copy)
		bpf_ringbuf_output(&process_events, &sent, sizeof(sent), 0);
	if (is_last || !is_copy)
		bpf_task_storage_delete(&unmapped_code, task);
}

SHARED bool is_unnamed(const struct file *file)
{
	return !BPF_CORE_READ(file, f_inode, i_nlink);
}

SHARED const struct file *file_of(uint32_t fd)
{
	struct task_struct *task = bpf_get_current_task_btf();
	const struct file *file = NULL;

	bpf_probe_read_kernel(&file, sizeof(uint64_t), BPF_CORE_READ(task, files, fdt, fd) + fd);
	return file;
}

SHARED void before_system_call(const struct pt_regs *call)
{
	uint64_t number = SYSTEM_CALL_NUMBER(call);

	if (number != SYS_MMAP && number != SYS_MUNMAP && number != SYS_MREMAP &&
	    number != SYS_MPROTECT)
		return;

	uint64_t arguments[] = SYSTEM_CALL_ARGUMENTS(call);

	if (number == SYS_MUNMAP || (number == SYS_MMAP && (arguments[3] & MAP_FIXED)))
		note_unmapping(arguments[0], arguments[1]);
	if (number == SYS_MREMAP && (arguments[3] & MREMAP_FIXED)) {
		note_unmapping(arguments[4], arguments[2]);
		hold_if_unmapped(arguments[4], arguments[2], arguments[0]);
	}
	if (number == SYS_MPROTECT && (arguments[2] & PROT_EXEC))
		hold_if_unmapped(arguments[0], arguments[1], arguments[0]);
	if (number == SYS_MMAP && (arguments[2] & PROT_EXEC) && !(arguments[3] & MAP_ANONYMOUS) &&
	    is_unnamed(file_of((uint32_t)arguments[4])))
		hold_if_unmapped(arguments[0], arguments[1], 0);
}

/* Only one of these two is attached. This one runs far less often. */
SEC("tp_btf/mmap_lock_start_locking")
int BPF_PROG(before_memory_lock, struct mm_struct *memory, bool is_for_writing)
{
	if (is_for_writing)
		before_system_call((void *)bpf_task_pt_regs(bpf_get_current_task_btf()));
	return 0;
}

SEC("tp_btf/sys_enter")
int BPF_PROG(before_any_call, struct pt_regs *call)
{
	before_system_call(call);
	return 0;
}
