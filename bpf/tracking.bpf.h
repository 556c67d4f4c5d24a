/* Keeps the details of each open call, and sends those of the slow ones. */
#pragma once

#include "bpf/functions.bpf.h"
#include "core/tracking_rules.h"

struct thread_account {
	/* Its latest call that is still open. */
	struct call_key innermost;
	uint64_t off_cpu_ns;
	/* 0 while it runs. */
	uint64_t off_since_ns;
};

TASK_MAP(struct thread_account) thread_accounts SEC(".maps");

/*
 * A call is kept in the slot of its thread and series if that is free, and else in the hash, whose
 * allocation costs several times as much. The loader makes these larger when calls are tracked.
 */
ARRAY_MAP(struct tracked_call, 1, 0) call_slots SEC(".maps");
HASH_MAP(struct call_key, struct tracked_call, 1) spilled_calls SEC(".maps");
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 64 * 1024);
} slow_events SEC(".maps");

struct slow_control slow_control;

SHARED struct tracked_call *slot_of(const struct call_key *key)
{
	uint32_t index =
		slot_for_key((uint64_t)key->series << 32 | key->thread_or_position, CALL_SLOTS);

	return bpf_map_lookup_elem(&call_slots, &index);
}

SHARED struct tracked_call *find_call(const struct call_key *key)
{
	struct tracked_call *slot = slot_of(key);

	return is_call_of(slot, key) ? slot : bpf_map_lookup_elem(&spilled_calls, key);
}

SHARED struct tracked_call *add_call(const struct call_key *key)
{
	struct tracked_call *call = slot_of(key);

	if (!call || !compare_and_swap(&call->key.start_ns, 0, key->start_ns)) {
		bpf_map_update_elem(&spilled_calls, key, &zeros, BPF_NOEXIST);
		call = bpf_map_lookup_elem(&spilled_calls, key);
	}
	if (!call)
		return NULL;
	call->key = *key;
	clear_details(call);
	return call;
}

SHARED void remove_call(const struct call_key *key)
{
	struct tracked_call *slot = slot_of(key);

	if (is_call_of(slot, key))
		publish(&slot->key.start_ns, 0);
	else
		bpf_map_delete_elem(&spilled_calls, key);
}

SHARED uint64_t waiting_ns_of(struct task_struct *task)
{
	return bpf_core_field_exists(task->sched_info) ? task->sched_info.run_delay : 0;
}

/* The functions that are not static are so to be verified once, and to have stacks of their own. */
/* Older kernels verify them even where nothing calls them. */
__noinline int keep_arguments(struct tracked_call *call)
{
	if (!config.hit.tracks_calls)
		return 0;

	const struct site_spec *site = site_at(call ? call->site : 0);
	struct hit hit = hit_from_task();

	if (call && site)
		read_call_arguments(&hit, site, call);
	return 0;
}

__noinline int keep_values(struct tracked_call *call)
{
	struct hit hit = {.site = call ? call->site : 0};
	const struct site_spec *site = site_at(hit.site);

	if (config.hit.tracks_calls && call && site)
		read_call_values(&hit, site, call);
	return 0;
}

SHARED struct thread_account *own_account(bool create)
{
	return bpf_task_storage_get(&thread_accounts, bpf_get_current_task_btf(), NULL,
				    create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
}

/* A future is around what its thread does only while it is polled. */
SHARED struct tracked_call *track_call(struct hit *hit, const struct frame *frame, bool is_future)
{
	struct thread_account *account = own_account(true);
	struct call_key key = key_of_frame(frame);
	struct tracked_call *call = account ? add_call(&key) : NULL;

	if (!call)
		return NULL;
	call->outer = account->innermost;
	call->thread = hit->tid;
	call->site = (uint16_t)hit->site;
	call->off_cpu_ns = account->off_cpu_ns;
	call->waiting_ns = waiting_ns_of(bpf_get_current_task_btf());
	call->poll_time = latest_poll_time(hit_polls(hit, false));
	call->pid = hit_pid(hit);
	call->tid = hit_tid(hit);
	if (!is_future)
		account->innermost = key;
	return call;
}

SHARED void hit_track_start(struct hit *hit, const struct site_spec *site,
			    const struct frame *frame)
{
	struct tracked_call *call = track_call(hit, frame, site->sort != SORT_PLAIN);

	if (call && site->sort == SORT_PLAIN)
		call->stack_pointer = hit_register(hit, STACK_POINTER);
	if (call && keeps_values(site))
		keep_values(call);
	if (call && site->arguments[0].size_bytes)
		keep_arguments(call);
}

SHARED struct call_key *innermost_call(struct hit *hit)
{
	struct thread_account *account = own_account(false);

	return account ? &account->innermost : NULL;
}

SHARED bool has_changed_threads(struct hit *hit, const struct tracked_call *call)
{
	return call->thread != (uint32_t)bpf_get_current_task_btf()->pid;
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

SHARED void describe_call(struct slow_event *event, const struct tracked_call *call,
			  struct task_struct *task)
{
	struct thread_account *account = own_account(false);

	bpf_probe_read_kernel(&event->call, sizeof(*call), call);
	event->call.off_cpu_ns = account ? account->off_cpu_ns - call->off_cpu_ns : 0;
	event->call.waiting_ns = waiting_ns_of(task) - call->waiting_ns;
	event->knows_waiting = bpf_core_field_exists(task->sched_info);
	bpf_get_current_comm(event->comm, sizeof(event->comm));
}

__noinline int send_slow_event(const struct tracked_call *call, uint32_t series, uint64_t elapsed,
			       enum ending ending)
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
		__sync_fetch_and_add(&slow_control.untracked_count, 1);
		return 0;
	}
	describe_call(event, call, task);
	describe_end(NULL, call, series, elapsed, ending, event);
	bpf_ringbuf_submit(event, 0);
	return 0;
}

SHARED void send_slow_call(struct hit *hit, const struct tracked_call *call, uint32_t series,
			   uint64_t elapsed, enum ending ending)
{
	send_slow_event(call, series, elapsed, ending);
}

SHARED void send_picked_call(const struct picked_call *call)
{
	if (bpf_ringbuf_query(&slow_events, BPF_RB_AVAIL_DATA) < SLOW_EVENT_BYTES / 2)
		bpf_ringbuf_output(&slow_events, (void *)call, sizeof(*call), BPF_RB_NO_WAKEUP);
}

__noinline int judge_once(const struct tracked_call *call, uint32_t span, uint32_t series,
			  uint64_t elapsed, enum ending ending)
{
	if (config.finds_slow_calls)
		judge_call(NULL, &slow_control, call, span, series, elapsed, ending);
	return 0;
}

SHARED void hit_track_end(struct hit *hit, uint32_t span, const struct frame *frame,
			  uint32_t series, uint64_t elapsed, enum ending ending)
{
	struct call_key key = key_of_frame(frame);

	judge_once(find_call(&key), span, series, elapsed, ending);
	remove_call(&key);
}

SHARED void hit_track_poll(struct hit *hit, struct open_poll *poll)
{
	struct thread_account *account = own_account(true);
	struct frame own = frame_of_poll(poll, hit->tid);

	if (!account)
		return;
	poll->outer = account->innermost;
	if (config.hit.timed == TIMED_POLLS)
		track_call(hit, &own, false);
	else
		account->innermost = key_of_frame(&poll->future);
}

SHARED void hit_track_polled(struct hit *hit, const struct open_poll *poll, uint64_t elapsed)
{
	struct frame own = frame_of_poll(poll, hit->tid);

	if (config.hit.timed == TIMED_POLLS)
		hit_track_end(hit, span_of_series(hit, poll->series), &own, poll->series, elapsed,
			      ENDS_POLL);
	else
		add_poll_to_future(hit, poll, elapsed);

	struct call_key *innermost = innermost_call(hit);

	if (innermost)
		*innermost = poll->outer;
}

/* The thread's next call is then inside the one that this was inside. */
__noinline int forget_call(uint64_t start_ns, uint32_t thread_or_position, uint32_t series)
{
	struct call_key key = {start_ns, thread_or_position, series};
	struct thread_account *account = own_account(false);
	const struct tracked_call *call = find_call(&key);

	if (account && call && account->innermost.start_ns == start_ns)
		account->innermost = call->outer;
	remove_call(&key);
	return 0;
}

SHARED void hit_forget(struct hit *hit, const struct frame *frame)
{
	if (config.hit.tracks_calls)
		forget_call(frame->start_time, frame->thread, frame->series);
}

SHARED void account_for_switch(struct task_struct *leaving, struct task_struct *coming)
{
	struct thread_account *left = bpf_task_storage_get(&thread_accounts, leaving, NULL, 0);

	if (left)
		left->off_since_ns = bpf_ktime_get_ns();

	struct thread_account *come = bpf_task_storage_get(&thread_accounts, coming, NULL, 0);

	if (come && come->off_since_ns) {
		come->off_cpu_ns += bpf_ktime_get_ns() - come->off_since_ns;
		come->off_since_ns = 0;
	}
}
