/* Keeps the details of each open call, and sends those of the slow ones. */
#pragma once

#include "functions.bpf.h"
#include "watch_abi.h"

struct thread_account {
	/* Its latest call that is still open. */
	struct call_key innermost;
	uint64_t off_cpu_ns;
	/* 0 while it runs. */
	uint64_t off_since_ns;
};

struct {
	__uint(type, BPF_MAP_TYPE_TASK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct thread_account);
} thread_accounts SEC(".maps");

/* The loader makes these larger when calls are watched. */
HASH_MAP(struct call_key, struct watched_call, 1) watched_calls SEC(".maps");
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 * 1024);
} slow_events SEC(".maps");

/* For each span, the duration above which a call is slow. */
ARRAY_MAP(uint64_t, MAX_SPANS, 0) slow_thresholds SEC(".maps");

/* Slow calls up to this long are only counted, since rust_perf has enough slower ones. */
uint64_t slow_floor_ns;
uint64_t slow_count;
/* Those that found the table or the ring full. */
uint64_t unwatched_count;

SHARED struct call_key key_of(const struct frame *frame)
{
	return (struct call_key){frame->start_time, frame->thread, frame->series};
}

SHARED uint64_t waiting_ns_of(struct task_struct *task)
{
	return bpf_core_field_exists(task->sched_info) ? task->sched_info.run_delay : 0;
}

/* The functions that are not static are so to be verified once, and to have stacks of their own. */
__noinline int keep_argument(struct watched_call *call, uint32_t index)
{
	uint32_t site_index = call ? call->site : 0;
	const struct site_spec *site = bpf_map_lookup_elem(&site_specs, &site_index);
	struct hit hit = {.registers =
				  (const uint64_t *)bpf_task_pt_regs(bpf_get_current_task_btf())};
	uint64_t slot = index;

	OPAQUE(slot);
	if (!call || !site || slot >= MAX_ARGUMENTS || !site->arguments[slot].size_bytes)
		return 1;
	if (!read_argument(&hit, &site->arguments[slot], &call->arguments[slot]))
		call->unread_arguments |= 1U << slot;
	return 0;
}

__noinline int keep_label(struct watched_call *call)
{
	uint32_t site_index = call ? call->site : 0;
	const struct site_spec *site = bpf_map_lookup_elem(&site_specs, &site_index);
	struct hit hit = {.registers =
				  (const uint64_t *)bpf_task_pt_regs(bpf_get_current_task_btf())};
	uint64_t address;

	if (call && site && site->own_label.form != VALUE_NONE &&
	    read_argument(&hit, &site->own_label.arg, &address))
		call->has_label =
			read_text(&hit, &site->own_label, address, &call->label) == READ_OK;
	return 0;
}

SHARED void hit_watch_start(struct hit *hit, const struct frame *frame)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread_account *account =
		bpf_task_storage_get(&thread_accounts, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	struct call_key key = key_of(frame);

	bpf_map_update_elem(&watched_calls, &key, &zeros, BPF_NOEXIST);

	struct watched_call *call = bpf_map_lookup_elem(&watched_calls, &key);

	if (!call || !account)
		return;
	call->outer = account->innermost;
	call->thread = hit->tid;
	call->site = (uint16_t)hit->site;
	call->off_cpu_ns = account->off_cpu_ns;
	call->waiting_ns = waiting_ns_of(task);
	call->pid = hit_pid(hit);
	call->tid = hit_tid(hit);
	account->innermost = key;
	keep_label(call);
	for (uint32_t index = 0; index < MAX_ARGUMENTS && keep_argument(call, index) == 0; index++)
		;
}

__noinline int add_inner_calls(struct watched_call *outer, uint32_t series, uint32_t count,
			       uint64_t sum_ns)
{
	for (uint32_t i = 0; outer && i < INNER_SERIES; i++) {
		struct inner_calls *inner = &outer->inner[i];

		if (inner->count > 0 && inner->series != series && i < INNER_SERIES - 1)
			continue;
		inner->series = inner->count > 0 && inner->series != series ? MAX_SERIES : series;
		inner->count += count;
		inner->sum_ns += sum_ns;
		break;
	}
	return 0;
}

SHARED void copy_stack(struct slow_event_with_stack *sent, struct task_struct *task)
{
	bpf_probe_read_kernel(sent->registers, (STACK_POINTER + 2) * sizeof(uint64_t),
			      (const void *)bpf_task_pt_regs(task));
	sent->stack_address = sent->registers[STACK_POINTER] & -(uint64_t)STACK_PAGE_BYTES;
	sent->stack_bytes = 0;
	for (uint32_t page = 0; page < STACK_PAGES; page++) {
		if (bpf_probe_read_user(sent->stack[page], STACK_PAGE_BYTES,
					(const void *)(sent->stack_address + sent->stack_bytes)) !=
		    0)
			break;
		sent->stack_bytes += STACK_PAGE_BYTES;
	}
}

SHARED void describe_call(struct slow_event *event, const struct watched_call *call,
			  struct task_struct *task)
{
	struct thread_account *account = bpf_task_storage_get(&thread_accounts, task, NULL, 0);

	event->call = *call;
	event->call.off_cpu_ns = account ? account->off_cpu_ns - call->off_cpu_ns : 0;
	event->call.waiting_ns = waiting_ns_of(task) - call->waiting_ns;
	event->has_changed_threads = call->thread != (uint32_t)task->pid;
	event->knows_waiting = bpf_core_field_exists(task->sched_info);
	bpf_get_current_comm(event->comm, sizeof(event->comm));
}

__noinline int send_slow_call(const struct watched_call *call, uint32_t series,
			      uint64_t duration_ns, uint64_t end_ns)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct slow_event *event;

	if (!call)
		return 0;
	if (bpf_ringbuf_query(&slow_events, BPF_RB_AVAIL_DATA) > SLOW_EVENT_BYTES / 2) {
		event = bpf_ringbuf_reserve(&slow_events, sizeof(*event), 0);
	} else {
		event = bpf_ringbuf_reserve(&slow_events, sizeof(struct slow_event_with_stack), 0);
		if (event)
			copy_stack((struct slow_event_with_stack *)event, task);
	}
	if (!event) {
		__sync_fetch_and_add(&unwatched_count, 1);
		return 0;
	}
	describe_call(event, call, task);
	event->series = series;
	event->duration_ns = duration_ns;
	event->end_ns = end_ns;
	bpf_ringbuf_submit(event, 0);
	return 0;
}

__noinline int credit_outer_call(const struct watched_call *call, uint32_t series,
				 uint64_t duration_ns)
{
	struct thread_account *account =
		bpf_task_storage_get(&thread_accounts, bpf_get_current_task_btf(), NULL, 0);

	if (!call || !account)
		return 0;
	account->innermost = call->outer;

	struct watched_call *outer =
		account->innermost.start_ns
			? bpf_map_lookup_elem(&watched_calls, &account->innermost)
			: NULL;

	if (!outer)
		return 0;
	add_inner_calls(outer, series, 1, duration_ns);
	for (uint32_t i = 0; i < INNER_SERIES && call->inner[i].count > 0; i++)
		add_inner_calls(outer, call->inner[i].series, call->inner[i].count,
				call->inner[i].sum_ns);
	return 0;
}

SHARED void hit_watch_end(struct hit *hit, const struct site_spec *site, const struct frame *frame,
			  uint32_t series, uint64_t elapsed)
{
	struct call_key key = key_of(frame);
	const struct watched_call *call = bpf_map_lookup_elem(&watched_calls, &key);
	const uint64_t *threshold_ns = bpf_map_lookup_elem(&slow_thresholds, &site->span);

	if (config.finds_slow_calls && threshold_ns && elapsed > *threshold_ns) {
		__sync_fetch_and_add(&slow_count, 1);
		if (!call)
			__sync_fetch_and_add(&unwatched_count, 1);
		else if (elapsed > LOAD_ONCE(slow_floor_ns))
			send_slow_call(call, series, elapsed, frame->start_time + elapsed);
	}
	if (config.finds_slow_calls && call && call->thread == hit->tid)
		credit_outer_call(call, series, elapsed);
	bpf_map_delete_elem(&watched_calls, &key);
}

/* The thread's next call is then inside the one that this was inside. */
__noinline int forget_call(uint64_t start_ns, uint32_t thread_or_place, uint32_t series)
{
	struct call_key key = {start_ns, thread_or_place, series};
	struct thread_account *account =
		bpf_task_storage_get(&thread_accounts, bpf_get_current_task_btf(), NULL, 0);
	const struct watched_call *call = bpf_map_lookup_elem(&watched_calls, &key);

	if (account && call && account->innermost.start_ns == start_ns)
		account->innermost = call->outer;
	bpf_map_delete_elem(&watched_calls, &key);
	return 0;
}

SHARED void hit_forget(struct hit *hit, const struct frame *frame)
{
	if (config.hit.watches_calls)
		forget_call(frame->start_time, frame->thread, frame->series);
}

SHARED void account_for_switch(struct task_struct *leaving, struct task_struct *coming)
{
	struct thread_account *left = bpf_task_storage_get(&thread_accounts, leaving, NULL, 0);
	struct thread_account *come = bpf_task_storage_get(&thread_accounts, coming, NULL, 0);
	uint64_t now_ns = left || come ? bpf_ktime_get_ns() : 0;

	if (left)
		left->off_since_ns = now_ns;
	if (come && come->off_since_ns) {
		come->off_cpu_ns += now_ns - come->off_since_ns;
		come->off_since_ns = 0;
	}
}
