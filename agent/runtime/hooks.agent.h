/* The hooks of the shared rules, on the shared memory. hooks.h says what each must do. */
#pragma once

#include <linux/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "agent/machine/stub.h"
#include "agent/runtime/counts.h"
#include "agent/runtime/reading.h"
#include "agent/runtime/recorded_values.h"
#include "agent/runtime/tracking.h"
#include "core/hooks.h"
#include "core/values.h"

enum { LABEL_HINTS = 1024 };

/* A handler that sets the flags to constants gets only the code that it needs. */
struct hit {
	struct thread_state *thread;
	const uint64_t *registers;
	/* May be NULL if only stored registers are read. */
	const struct hook *hook;
	bool has_query;
	bool has_only_declared_label;
	bool has_ticks;
	/* The hit is of `block` alone, and its span is not nested unless that is said too. */
	bool is_simple;
	bool is_nested;
	/* It only reads a value, and leaves the count of a failure to a caller with less on its
	 * stack. */
	bool only_reads;
	bool has_failed_to_read;
	/* It reads values in its caller's frame, which has no label of its own. */
	bool reads_inline;
	/* The last series looked up. */
	uint32_t series;
	struct series_block *block;
};

SHARED struct hit full_hit_on(struct thread_state *thread, const struct hook *hook,
			      const uint64_t *registers)
{
	return (struct hit){thread, registers, hook, .has_query = true,
			    .has_ticks = runtime.clock == CLOCK_BY_TICKS};
}

SHARED struct hit full_hit(const struct hook *hook, const uint64_t *registers)
{
	return full_hit_on(own_thread(), hook, registers);
}

/* It may be NULL, or another series'. */
SHARED struct series_block *cached_block(const struct thread_state *thread, uint32_t series)
{
	struct series_block *const *blocks = thread->recent_blocks;

	return LOAD_ONCE(*(blocks + series % CACHED_BLOCKS));
}

/* NULL unless the thread has met the series lately. */
SHARED struct series_block *recent_block(const struct thread_state *thread, uint32_t series)
{
	struct series_block *block = cached_block(thread, series);

	return LIKELY(nothing_is_new() && block &&
		      thread->generation == runtime.identity->generation && block->series == series)
		       ? block
		       : NULL;
}

SHARED const struct hit_settings *hit_settings(struct hit *hit)
{
	static const struct hit_settings none;
	static const struct hit_settings only_labelled = {.is_labelled = true};

	if (hit->has_only_declared_label)
		return &only_labelled;
	return hit->has_query ? &runtime.settings : &none;
}

SHARED uint64_t hit_now(struct hit *hit)
{
	return hit->has_ticks ? read_ticks() : runtime_now();
}

SHARED struct shared_memory *shared_of(struct hit *hit)
{
	return runtime.shared;
}

SHARED uint64_t hit_to_ns(struct hit *hit, uint64_t elapsed)
{
	if (!hit->has_ticks)
		return elapsed;
	return (uint64_t)((unsigned __int128)elapsed * shared_of(hit)->ns_per_tick >> 32);
}

SHARED uint32_t hit_process(struct hit *hit)
{
	return runtime.identity->number;
}

SHARED uint32_t hit_thread(struct hit *hit)
{
	return hit_settings(hit)->is_recording || hit_settings(hit)->tracks_calls
		       ? thread_slot_index(hit->thread)
		       : 0;
}

SHARED uint32_t hit_pid(struct hit *hit)
{
	return pid_of_thread(hit->thread);
}

SHARED uint32_t hit_tid(struct hit *hit)
{
	return thread_id(hit->thread);
}

SHARED void hit_comm(struct hit *hit, char *to)
{
	static bool was_refused;

	if (safe_syscall(SYS_prctl, PR_GET_NAME, (long)to, 0, 0, 0) < 0)
		post_notice_once(&was_refused, NOTICE_NO_THREAD_NAME);
}

SHARED uint64_t hit_register(struct hit *hit, uint32_t number)
{
	if (LIKELY(number <= LAST_SAVED_REGISTER))
		return hit->registers[number];
	if (number == STACK_POINTER)
		return stack_pointer_at_hook(hit->registers);
	return number == PROGRAM_COUNTER && hit->hook ? site_of(hit->hook)->address : 0;
}

SHARED uint64_t hit_value_register(struct hit *hit, uint32_t number)
{
	if (LIKELY(number <= LAST_SAVED_REGISTER))
		return hit->registers[number];
	if (number == STACK_POINTER)
		return entry_stack_pointer(hit->hook, hit->registers);
	if (number == ADDRESS_OF_ERRNO)
		return address_of_errno();
	return number >= FIRST_VECTOR_REGISTER
		       ? read_vector_register(number - FIRST_VECTOR_REGISTER)
		       : hit_register(hit, number);
}

SHARED enum value_reading hit_name_file(struct hit *hit, int descriptor, uint64_t path,
					struct label *label)
{
	long length = name_own_file(hit->thread, descriptor, path, label->text);

	if (length < 0)
		return READ_FAILED;
	label_set_text_length(label, (uint64_t)length);
	return READ_OK;
}

/* Each load takes a whole word, so the last few bytes of a page are left to the kernel. */
SHARED bool load_known_bytes(char *to, uint32_t size, uint64_t address)
{
	uint64_t word;

	for (uint32_t done = 0; done < size; done += sizeof(word)) {
		if (!load_known_word(address + done, &word))
			return false;
		for (uint32_t at = done; at < size && at < done + sizeof(word); at++, word >>= 8)
			to[at] = (char)word;
	}
	return true;
}

SHARED bool hit_read(struct hit *hit, void *to, uint32_t size, uint64_t address, bool is_declared)
{
	const char *from = (const char *)address;
	uint32_t done = 0;

	/* Unoptimised code has its arguments by the frame pointer, in the page that is in use. */
	if (!is_declared &&
	    (size > bytes_left_in_page(address) ||
	     (address ^ stack_pointer_at_hook(hit->registers)) >= SMALLEST_PAGE_BYTES))
		return load_known_bytes(to, size, address) ||
		       read_untrusted(hit->thread, to, size, address) == size;
	for (; done + 8 <= size; done += 8)
		__builtin_memcpy((char *)to + done, from + done, 8);
	for (; done < size; done++)
		((char *)to)[done] = from[done];
	return true;
}

SHARED long hit_read_string(struct hit *hit, char *to, uint64_t address, bool is_declared)
{
	const long most = MAX_LABEL_BYTES + 1;
	uint64_t word = 0;
	long length = 0;

	for (; length < most; length++, word >>= 8) {
		if (is_declared)
			word = ((const uint8_t *)address)[length];
		else if (length % sizeof(word) == 0 && !load_known_word(address + length, &word))
			return read_untrusted_string(hit->thread, to, address);
		if (!(to[length] = (char)word))
			break;
	}
	return length;
}

SHARED void *follow_ref(struct hit *hit, block_ref *ref, size_t size, bool create)
{
	block_ref offset = LOAD_ONCE(*ref);

	if (LIKELY(offset))
		return view_start() + offset;
	return create ? allocate_on_hit(ref, size) : NULL;
}

SHARED struct series_block *series_block(struct hit *hit, uint32_t series, bool create)
{
	if (hit->is_simple || (hit->block && hit->series == series))
		return hit->block;

	struct series_block *recent = cached_block(hit->thread, series);

	hit->series = series;
	if (LIKELY(recent && recent->series == series))
		hit->block = recent;
	else if (hit->has_query)
		hit->block = look_up_series_for_query(hit->thread, series, create);
	else
		hit->block = look_up_series(hit->thread, series, create);
	return hit->block;
}

SHARED struct hit reading_hit(struct thread_state *thread, const uint64_t *registers,
			      const struct site_spec *site)
{
	const struct hook *hook =
		(const void *)((const char *)site - offsetof(struct patched_site, spec));

	return (struct hit){thread,
			    registers,
			    hook,
			    .has_query = true,
			    .only_reads = true,
			    .reads_inline = true};
}

SHARED enum value_reading hit_take_step(struct hit *hit, const struct site_values *values,
					struct value_stack *stack)
{
	return take_step(hit, values, stack);
}

/* These are in values.c. The second gives READ_OK if they hold. */
enum value_reading read_site_value(struct thread_state *thread, const uint64_t *registers,
				   const struct site_spec *site, uint32_t use, struct label *label);
enum value_reading test_conditions(struct thread_state *thread, const uint64_t *registers,
				   const struct site_spec *site, bool is_at_end);
uint32_t find_series(struct thread_state *thread, const uint64_t *registers,
		     const struct site_spec *site, uint32_t span, uint16_t *hint);
/* As hinted_series, for a text behind pointers. The hint is NULL unless it came that far. */
struct hinted {
	uint32_t series;
	uint16_t *hint;
} find_hinted_series(struct thread_state *thread, const uint64_t *registers,
		     const struct site_spec *site, uint32_t span);
bool find_key(struct thread_state *thread, const uint64_t *registers, const struct site_spec *site,
	      uint64_t *key);

SHARED enum value_reading hit_read_value(struct hit *hit, const struct site_spec *site,
					 uint32_t use, struct label *label)
{
	if (hit->reads_inline)
		return read_value(hit, &site->values, &site->values.specs[use], label);
	return read_site_value(hit->thread, hit->registers, site, use, label);
}

SHARED bool hit_passes(struct hit *hit, const struct site_spec *site, uint32_t span, bool is_at_end)
{
	enum value_reading reading = test_conditions(hit->thread, hit->registers, site, is_at_end);

	if (reading == READ_FAILED)
		hit_count(hit, span, COUNT_UNREADABLE, 1);
	return reading == READ_OK;
}

SHARED bool hit_read_key(struct hit *hit, const struct site_spec *site, uint64_t *key)
{
	uint64_t found = 0;
	bool is_read = find_key(hit->thread, hit->registers, site, &found);

	*key = found;
	return is_read;
}

SHARED bool label_is_text(const struct label *label, const struct site_spec *site, const char *text,
			  uint64_t length)
{
	uint32_t known = LOAD_ONCE(label->length);
	uint32_t at = 0;

	if (label->span != site->span || label->kind != LABEL_TEXT || known > MAX_LABEL_BYTES)
		return false;
	if (label_of(site)->form == VALUE_C_STRING) {
		while (at < known && text[at] == label->text[at] && text[at])
			at++;
		return at == known && !text[at];
	}
	for (uint64_t word; known == length && at + sizeof(word) <= known; at += sizeof(word)) {
		__builtin_memcpy(&word, text + at, sizeof(word));
		if (word != label->words[at / sizeof(word)])
			return false;
	}
	while (known == length && at < known && text[at] == label->text[at])
		at++;
	return known == length && at == known;
}

/* A label's number plus one, by its address. It is only a hint: the text there may have changed. */
SHARED uint16_t *label_hint(uint64_t address, uint32_t span)
{
	static uint16_t numbers[LABEL_HINTS];

	return &numbers[slot_for_key(address + span, LABEL_HINTS)];
}

/* For a declared label in registers. MAX_SERIES if the hint is wrong. */
SHARED uint32_t hinted_series(struct hit *hit, const struct site_spec *site)
{
	const char *text = (const char *)hit->registers[site->values.label_registers[0]];
	uint64_t length = label_of(site)->form == VALUE_SIZED_STRING
				  ? hit->registers[site->values.label_registers[1]]
				  : 0;
	uint32_t number = LOAD_ONCE(*label_hint((uintptr_t)text, site->span));

	return LIKELY(text && number &&
		      label_is_text(label_at(hit_labels(hit), number - 1), site, text, length))
		       ? SERIES_LABEL + number - 1
		       : MAX_SERIES;
}

SHARED bool is_whole_text(const struct value_spec *spec)
{
	return (spec->form == VALUE_C_STRING || spec->form == VALUE_SIZED_STRING) &&
	       !spec->is_declared && !spec->takes_word && !spec->takes_length;
}

SHARED uint32_t hit_series(struct hit *hit, const struct site_spec *site, uint32_t span)
{
	struct hinted known = {.series = MAX_SERIES};

	if (hit->has_only_declared_label)
		known.series = hinted_series(hit, site);
	else if (is_whole_text(label_of(site)))
		known = find_hinted_series(hit->thread, hit->registers, site, span);
	if (LIKELY(known.series != MAX_SERIES))
		return known.series;
	if (hit->has_only_declared_label)
		known.hint =
			label_hint(hit->registers[site->values.label_registers[0]], site->span);

	uint32_t series = find_series(hit->thread, hit->registers, site, span, known.hint);

	if (series == SERIES_UNREADABLE + span)
		hit_count(hit, span, COUNT_UNREADABLE, 1);
	return series;
}

SHARED struct span_stack *hit_span_stack(struct hit *hit, uint32_t span, bool create)
{
	struct series_block *block = series_block(hit, span, create);

	return block ? &block->span_stack : NULL;
}

SHARED struct frame *deep_frames_in(struct hit *hit, struct series_block *block, uint32_t tier,
				    bool create)
{
	return follow_ref(hit, &block->deep_frames[tier],
			  frames_in_tier(tier) * sizeof(struct frame), create);
}

SHARED struct frame *hit_deep_frame(struct hit *hit, uint32_t span, uint64_t depth, bool create)
{
	/* Stands for each call that found no room, so that its end still finds it. Always empty. */
	static struct frame dropped;
	struct series_block *block = series_block(hit, span, create);
	uint64_t slot = depth;

	if (hit->is_simple && !hit->is_nested)
		__builtin_unreachable();
	/* A branch, since so few calls are this deep. */
	if (!LIKELY(depth < OUTER_FRAMES)) {
		COMPILER_BARRIER();
		slot = deep_slot(depth);
	}

	struct frame *frames =
		block ? deep_frames_in(hit, block, tier_of_slot(slot), create) : NULL;

	if (LIKELY(frames))
		return &frames[slot];
	return create ? NULL : &dropped;
}

SHARED bool hit_may_be_nested(struct hit *hit)
{
	return !hit->is_simple || hit->is_nested;
}

/* These are with the handlers of probes. */
SLOW_PATH void unwind_scopes_on(struct thread_state *thread, uint32_t span, uint32_t position,
				bool is_end);
OUT_OF_LINE void unwind_scopes_for_query(struct thread_state *thread, uint32_t span,
					 uint32_t position, bool is_end);

SHARED void hit_unwind_scopes(struct hit *hit, uint32_t span, uint32_t position, bool is_end)
{
	if (hit->has_query)
		unwind_scopes_for_query(hit->thread, span, position, is_end);
	else
		unwind_scopes_on(hit->thread, span, position, is_end);
}

SHARED struct poll_stack *hit_polls(struct hit *hit, bool create)
{
	struct thread_state *thread = hit->thread;
	struct poll_stack *polls =
		thread->block ? follow_ref(hit, &thread->block->polls, sizeof(*polls), create)
			      : NULL;

	if (polls && !LIKELY(polls->owner == thread->owner_id)) {
		polls->depth = 0;
		polls->owner = thread->owner_id;
	}
	return polls;
}

SHARED struct result_addresses *hit_result_addresses(struct hit *hit, bool create)
{
	struct thread_block *block = has_slot(hit->thread) ? hit->thread->block : NULL;

	return block ? follow_ref(hit, &block->result_addresses, sizeof(struct result_addresses),
				  create)
		     : NULL;
}

SHARED const struct span_names *hit_names(struct hit *hit)
{
	return &shared_of(hit)->names;
}

SHARED struct key_bucket *hit_key_bucket(struct hit *hit, uint32_t index)
{
	block_ref *ref = &shared_of(hit)->key_buckets[index];
	block_ref offset = LOAD_ONCE(*ref);

	/* A thread that has a block has a process. */
	if (!hit->is_simple && !LIKELY(hit_process(hit)))
		return NULL;
	/* Another process may have made it. */
	if (LIKELY(offset &&
		   offset + sizeof(struct owned_bucket) <= view_bytes(LOAD_ONCE(runtime.view))))
		return (void *)(view_start() + offset);
	return hit->is_simple ? NULL : allocate_on_hit(ref, sizeof(struct owned_bucket));
}

SHARED uint32_t hit_claim_at_home(struct hit *hit, struct key_bucket *bucket)
{
	struct owned_bucket *owned = (struct owned_bucket *)bucket;

	if (LIKELY(LOAD_ONCE(owned->owner) == hit->thread->owner_id)) {
		for (uint32_t way = 0; way < OWNED_WAYS; way++)
			if (LIKELY(LOAD_ONCE(bucket->tags[way]) == KEY_FREE &&
				   swap_on_this_thread(&bucket->tags[way], KEY_FREE, KEY_BUSY)))
				return way;
	} else {
		adopt_if_ownerless(hit->thread, owned);
	}
	return key_claim_free(bucket, OWNED_WAYS);
}

SHARED void hit_uses_keys(struct hit *hit)
{
	uint32_t number = hit_process(hit);

	if (LIKELY(number) && !LIKELY(shared_of(hit)->processes[number - 1].uses_keys))
		shared_of(hit)->processes[number - 1].uses_keys = true;
}

SHARED struct label_table *hit_labels(struct hit *hit)
{
	return &shared_of(hit)->labels;
}

SHARED struct octave *hit_octave(struct hit *hit, uint32_t series, uint32_t octave)
{
	struct series_counts *counts = own_counts(series_block(hit, series, true));

	return counts ? follow_ref(hit, &counts->octaves[octave], 0, false) : NULL;
}

SHARED struct octave *hit_poll_octave(struct hit *hit, uint32_t series, uint32_t octave)
{
	struct series_counts *counts = own_counts(series_block(hit, series, true));
	block_ref *octaves = counts ? follow_ref(hit, &counts->poll_octaves, 0, false) : NULL;

	return octaves ? follow_ref(hit, &octaves[octave], 0, false) : NULL;
}

SHARED void hit_without_octave(struct hit *hit, uint32_t series, bool is_poll, uint64_t duration_ns)
{
	/* The search for the octave has just looked the series up. */
	add_duration_slowly(hit->block, hit->is_simple ? hit->block->series : series, is_poll,
			    duration_ns);
}

SHARED void hit_add(uint64_t *field, uint64_t amount)
{
	add_on_this_thread(field, amount);
}

SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change)
{
	if (hit->only_reads) {
		hit->has_failed_to_read = true;
		return;
	}

	struct series_block *block = series_block(hit, series, true);
	struct series_counts *counts =
		counter == COUNT_IN_FLIGHT || (hit->is_simple && counter != COUNT_INSTANTS)
			? NULL
			: own_counts(block);

	if (counter == COUNT_IN_FLIGHT && LIKELY(block))
		hit_add(&block->in_flight, (uint64_t)change);
	else if (counts)
		hit_add(&counts->counters.of[counter], (uint64_t)change);
	else if (hit->has_query)
		count_without_own(block, series, counter, change);
	else if (hit->is_simple && change == 1)
		count_one_slowly(block, counter);
	else
		count_slowly(block, series, counter, change);
}

/* `site` is NULL for an event that has no values. After a tail call it is not the hook's. */
#define hit_record_at hit_record_at
SHARED void hit_record_at(struct hit *hit, const struct site_spec *site, enum site_role role,
			  const struct frame *frame, uint64_t now)
{
	uint64_t payload = (uint64_t)frame->thread << 32 | frame->series;
	bool is_at_end = role_needs_extra(role);

	if (site && hit_settings(hit)->records_values && has_recorded_values(site, is_at_end)) {
		put_with_values(hit->thread,
				put_values(hit->thread, hit->registers, site, is_at_end),
				ITEM_SPAN + role, now, is_at_end ? frame->start_time : 0, payload);
		return;
	}
	if (!ring_find_room(hit->thread))
		return;
	if (role_needs_extra(role))
		ring_put_long(hit->thread, ITEM_SPAN + role, now, frame->start_time, payload);
	else
		ring_put(hit->thread, ITEM_SPAN + role, now, payload);
}

SHARED void hit_record(struct hit *hit, enum site_role role, const struct frame *frame,
		       uint64_t now)
{
	bool has_site = hit->hook && (role == ROLE_FUTURE_START || role == ROLE_FUTURE_END);

	hit_record_at(hit, has_site ? &site_of(hit->hook)->spec : NULL, role, frame, now);
}

/* These pass copies, so that the caller's frame can stay in registers. */
SHARED void hit_track_start(struct hit *hit, const struct site_spec *site,
			    const struct frame *frame)
{
	track_start(hit->hook, hit->registers, site, (struct frame[]){*frame});
}

SHARED void hit_track_end(struct hit *hit, uint32_t span, const struct frame *frame,
			  uint32_t series, uint64_t elapsed, enum ending ending)
{
	track_end(hit->hook, hit->registers,
		  (struct ended_call[]){{*frame, span, series, elapsed, ending}});
}

SHARED void hit_track_poll(struct hit *hit, struct open_poll *poll)
{
	track_poll(hit->hook, hit->registers, poll);
}

SHARED void hit_track_polled(struct hit *hit, const struct open_poll *poll, uint64_t elapsed)
{
	uint32_t series = poll->series;

	track_polled(hit->hook, hit->registers, poll, elapsed);
	if (hit_settings(hit)->timed == TIMED_POLLS)
		hit_track_end(hit, span_of_series(hit, series),
			      (struct frame[]){frame_of_poll(poll, hit_thread(hit))}, series,
			      elapsed, ENDS_POLL);
	hit->thread->innermost = poll->outer;
}

SHARED void hit_forget(struct hit *hit, const struct frame *frame)
{
	if (hit_settings(hit)->tracks_calls)
		forget_call(hit->thread, (struct frame[]){*frame});
}
