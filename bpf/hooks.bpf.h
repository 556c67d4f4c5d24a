/* The hooks of the shared rules, on BPF maps and helpers. hooks.h says what each must do. */
#pragma once

#include "bpf/pids.bpf.h"
#include "core/values.h"

struct hit {
	const uint64_t *registers;
	/* As the initial PID namespace numbers them. */
	uint32_t tid;
	uint32_t pid;
	/* The index of its site_spec. */
	uint32_t site;
};

SHARED struct hit current_hit(const void *registers)
{
	const struct task_struct *task = bpf_get_current_task_btf();

	return (struct hit){.registers = registers, .tid = task->pid, .pid = task->tgid};
}

/* For a function that is not static, which can be given no pointer to the registers. */
SHARED struct hit hit_from_task(void)
{
	return current_hit((const void *)bpf_task_pt_regs(bpf_get_current_task_btf()));
}

SHARED const struct hit_settings *hit_settings(struct hit *hit)
{
	const volatile struct hit_settings *shared = &config.hit;

	/* The compiler must not assume the zeros that it sees in the definition. */
	OPAQUE(shared);
	return (const struct hit_settings *)shared;
}

SHARED uint64_t hit_now(struct hit *hit)
{
	return bpf_ktime_get_ns() + clock_offset_ns;
}

SHARED uint64_t hit_to_ns(struct hit *hit, uint64_t elapsed)
{
	return elapsed;
}

SHARED uint32_t hit_process(struct hit *hit)
{
	return hit->pid;
}

SHARED uint32_t hit_thread(struct hit *hit)
{
	return hit->tid;
}

SHARED uint32_t hit_pid(struct hit *hit)
{
	return visible_pid(bpf_get_current_task_btf());
}

SHARED uint32_t hit_tid(struct hit *hit)
{
	return visible_tid(bpf_get_current_task_btf());
}

SHARED void hit_comm(struct hit *hit, char *to)
{
	bpf_get_current_comm(to, COMM_BYTES);
}

SHARED uint64_t hit_register(struct hit *hit, uint32_t number)
{
	uint64_t value = 0;

	/* The verifier lets a fixed place be read at once. */
	if (__builtin_constant_p(number) && number == STACK_POINTER)
		return hit->registers[STACK_POINTER];
	if (number != NO_REGISTER)
		bpf_probe_read_kernel(&value, sizeof(value), hit->registers + number);
	return value;
}

/* rust_perf gives this engine no step that needs more, and no file to name. */
SHARED uint64_t hit_value_register(struct hit *hit, uint32_t number)
{
	return hit_register(hit, number);
}

SHARED enum value_reading hit_name_file(struct hit *hit, int descriptor, uint64_t path,
					struct label *label)
{
	return READ_FAILED;
}

/* The program may sleep, so this brings in a page that is not resident. */
SHARED bool hit_read(struct hit *hit, void *to, uint32_t size, uint64_t address, bool is_declared)
{
	return bpf_copy_from_user(to, size, (const void *)address) == 0;
}

SHARED long hit_read_string(struct hit *hit, char *to, uint64_t address, bool is_declared)
{
	long size = bpf_probe_read_user_str(to, MAX_LABEL_BYTES + 2, (const void *)address);
	char byte;

	if (size > 0)
		return size - 1;
	/* That helper cannot sleep. Touch both pages that the string may lie on, and try again. */
	hit_read(hit, &byte, 1, address, false);
	hit_read(hit, &byte, 1, address + MAX_LABEL_BYTES + 1, false);
	size = bpf_probe_read_user_str(to, MAX_LABEL_BYTES + 2, (const void *)address);
	return size > 0 ? size - 1 : -1;
}

SHARED struct hit hit_at_site(uint32_t site_index)
{
	struct hit hit = hit_from_task();

	hit.site = site_index;
	return hit;
}

SHARED const struct site_spec *site_at(uint32_t index)
{
	return bpf_map_lookup_elem(&site_specs, &index);
}

SHARED struct label *working_label(void)
{
	return bpf_task_storage_get(&working_labels, bpf_get_current_task_btf(), NULL,
				    BPF_LOCAL_STORAGE_GET_F_CREATE);
}

__noinline int take_site_step(uint32_t site_index, struct value_stack *stack)
{
	const struct site_spec *site = site_at(site_index);
	struct hit hit = hit_from_task();

	return site && stack ? (int)take_step(&hit, &site->values, stack) : READ_FAILED;
}

__noinline int read_site_value(uint32_t site_index, uint64_t use, struct label *label)
{
	const struct site_spec *site = site_at(site_index);
	struct hit hit = hit_at_site(site_index);

	OPAQUE(use);
	return site && label && use < VALUE_USES
		       ? (int)read_value(&hit, &site->values, &site->values.specs[use], label)
		       : READ_FAILED;
}

__noinline int test_conditions(uint32_t site_index, uint32_t span, bool is_at_end)
{
	const struct site_spec *site = site_at(site_index);
	struct label *label = config.hit.condition_count ? working_label() : NULL;
	struct hit hit = {.site = site_index};

	return site && label && conditions_hold(&hit, site, span, is_at_end, label);
}

__noinline uint32_t find_series(uint32_t site_index, uint32_t span)
{
	const struct site_spec *site = site_at(site_index);
	struct label *label = config.hit.is_labelled ? working_label() : NULL;
	struct hit hit = {.site = site_index};

	return site && label ? labelled_series(&hit, site, span, label) : SERIES_OTHER + span;
}

__noinline int find_key(uint32_t site_index, uint64_t *key)
{
	struct label *label = config.has_keys ? working_label() : NULL;
	struct hit hit = {.site = site_index};

	return key && label && read_key_value(&hit, NULL, key, label);
}

SHARED enum value_reading hit_take_step(struct hit *hit, const struct site_values *values,
					struct value_stack *stack)
{
	return take_site_step(hit->site, stack);
}

SHARED enum value_reading hit_read_value(struct hit *hit, const struct site_spec *site,
					 uint32_t use, struct label *label)
{
	return read_site_value(hit->site, use, label);
}

SHARED bool hit_passes(struct hit *hit, const struct site_spec *site, uint32_t span, bool is_at_end)
{
	return test_conditions(hit->site, span, is_at_end);
}

SHARED uint32_t hit_series(struct hit *hit, const struct site_spec *site, uint32_t span)
{
	return find_series(hit->site, span);
}

SHARED bool hit_read_key(struct hit *hit, const struct site_spec *site, uint64_t *key)
{
	uint64_t found = 0;
	bool is_read = find_key(hit->site, &found);

	*key = found;
	return is_read;
}

SHARED uint64_t span_stack_owner(uint32_t tid, uint32_t span)
{
	return (uint64_t)span << 32 | tid;
}

SHARED struct owned_span_stack *span_stack_slot(uint64_t owner)
{
	uint32_t index = slot_for_key(owner, SPAN_STACK_SLOTS);

	return bpf_map_lookup_elem(&span_stack_slots, &index);
}

SHARED struct span_stack *find_span_stack(uint32_t tid, uint32_t span)
{
	struct owned_span_stack *slot = span_stack_slot(span_stack_owner(tid, span));
	struct span_stack_key key = {tid, span};

	if (slot && slot->owner == span_stack_owner(tid, span))
		return &slot->span_stack;
	return bpf_map_lookup_elem(&span_stacks, &key);
}

/* Returns whether the span stack is there now. */
__noinline int add_span_stack(uint32_t tid, uint32_t span)
{
	struct owned_span_stack *slot = span_stack_slot(span_stack_owner(tid, span));
	struct span_stack_key key = {tid, span};

	return find_span_stack(tid, span) ||
	       (slot && compare_and_swap(&slot->owner, 0, span_stack_owner(tid, span))) ||
	       map_entry(&span_stacks, &key, true);
}

SHARED struct span_stack *hit_span_stack(struct hit *hit, uint32_t span, bool create)
{
	struct span_stack *span_stack = find_span_stack(hit->tid, span);

	if (span_stack || !create || !add_span_stack(hit->tid, THREAD_HAS_SPAN_STACKS) ||
	    !add_span_stack(hit->tid, span))
		return span_stack;
	return find_span_stack(hit->tid, span);
}

/* The span stack must be empty. False if there was none. */
SHARED bool release_span_stack(uint32_t tid, uint32_t span)
{
	struct span_stack_key key = {tid, span};
	struct owned_span_stack *slot = span_stack_slot(span_stack_owner(tid, span));
	/* Two threads that add one process's mark at once can leave it in both places. */
	bool was_hashed = map_entry(&span_stacks, &key, false) &&
			  bpf_map_delete_elem(&span_stacks, &key) == 0;

	return (slot && LOAD_ONCE(slot->owner) == span_stack_owner(tid, span) &&
		compare_and_swap(&slot->owner, span_stack_owner(tid, span), 0)) ||
	       was_hashed;
}

SHARED struct deep_frames *deep_frames_of(struct hit *hit, uint32_t span, bool create)
{
	struct span_stack_key key = {hit->tid, span};

	return map_entry(&nested_span_stacks, &key, create);
}

SHARED struct frame *hit_deep_frame(struct hit *hit, uint32_t span, uint64_t depth, bool create)
{
	struct deep_frames *deep = deep_frames_of(hit, span, create);

	return deep ? &deep->at[deep_slot(depth)] : NULL;
}

SHARED void hit_without_octave(struct hit *hit, uint32_t series, bool is_poll, uint64_t duration_ns)
{
	hit_count(hit, series, COUNT_DROPPED, 1);
}

SHARED struct poll_stack *hit_polls(struct hit *hit, bool create)
{
	return bpf_task_storage_get(&poll_stacks, bpf_get_current_task_btf(), NULL,
				    create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
}

SHARED struct result_addresses *hit_result_addresses(struct hit *hit, bool create)
{
	return bpf_task_storage_get(&result_addresses, bpf_get_current_task_btf(), NULL,
				    create ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
}

SHARED const struct span_names *hit_names(struct hit *hit)
{
	return &span_names;
}

SHARED struct key_bucket *hit_key_bucket(struct hit *hit, uint32_t index)
{
	return bpf_map_lookup_elem(&key_buckets, &index);
}

SHARED uint32_t hit_claim_at_home(struct hit *hit, struct key_bucket *bucket)
{
	return key_claim_free(bucket, 0);
}

SHARED void hit_uses_keys(struct hit *hit)
{
	if (!find_span_stack(hit->pid, PROCESS_HAS_KEYS))
		add_span_stack(hit->pid, PROCESS_HAS_KEYS);
}

SHARED struct label_table *hit_labels(struct hit *hit)
{
	uint32_t only = 0;

	return bpf_map_lookup_elem(&labels, &only);
}

SHARED struct octave *hit_octave(struct hit *hit, uint32_t series, uint32_t octave)
{
	union octave_key key = {{series, octave, bpf_get_smp_processor_id() % MAX_SHARDS, true}};
	uint32_t index = slot_for_key(key.word, OCTAVE_MAP_SLOTS);
	struct owned_octave *owned = bpf_map_lookup_elem(&octave_slots, &index);

	if (owned && (owned->key.word == key.word ||
		      (!owned->key.word && compare_and_swap(&owned->key.word, 0, key.word))))
		return &owned->octave;
	owned = map_entry(&octaves, &key, true);
	if (!owned)
		return NULL;
	owned->key = key;
	return &owned->octave;
}

SHARED struct octave *hit_poll_octave(struct hit *hit, uint32_t series, uint32_t octave)
{
	return hit_octave(hit, series, FIRST_POLL_OCTAVE + octave);
}

/* A uprobe program can be preempted, so even a shard that one CPU owns needs atomic adds. */
SHARED void hit_add(uint64_t *field, uint64_t amount)
{
	__sync_fetch_and_add(field, amount);
}

SHARED void add_in_shard(uint32_t series, uint64_t counter, int64_t change)
{
	uint32_t place = config.hit.is_labelled ? series_place(series, MAX_KERNEL_SPANS) : series;
	struct sharded_counters *sharded = bpf_map_lookup_elem(&counters, &place);

	if (sharded && counter < COUNTER_KINDS)
		hit_add(&sharded->shards[bpf_get_smp_processor_id() % MAX_SHARDS].of[counter],
			(uint64_t)change);
}

/* Not static, so that the verifier checks it once and not at every call. */
__noinline int count_rare_event(uint32_t series, uint64_t counter, int64_t change)
{
	add_in_shard(series, counter, change);
	return 0;
}

SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change)
{
	if (counter == COUNT_IN_FLIGHT)
		add_in_shard(series, counter, change);
	else
		count_rare_event(series, counter, change);
}

SHARED void hit_record(struct hit *hit, enum site_role role, const struct frame *frame,
		       uint64_t now)
{
	struct span_event *event = bpf_ringbuf_reserve(&span_events, sizeof(*event), 0);

	if (!event) {
		__sync_fetch_and_add(&lost_span_events, 1);
		return;
	}
	event->frame = *frame;
	event->time_ns = now;
	event->role = role;
	event->thread = hit->tid;
	event->pid = hit_pid(hit);
	event->tid = hit_tid(hit);
	hit_comm(hit, event->comm);
	/* The reader comes by on a timer: a wake-up would cost the target more than the event. */
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
}
