/* The hooks of the shared rules, on the shared memory. hooks.h says what each must do. */
#pragma once

#include <linux/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "agent/runtime/ring.h"
#include "core/hooks.h"
#include "core/values.h"

enum { SMALLEST_PAGE_BYTES = 4096 };

/* A handler that sets the flags to constants gets only the code that it needs. */
struct hit {
	const uint64_t *registers;
	/* NULL if the thread has no slot. */
	struct thread_block *thread;
	bool has_query;
	bool has_ticks;
	/* The last series looked up. */
	uint32_t series;
	struct series_block *block;
};

SHARED const struct hit_settings *hit_settings(struct hit *hit)
{
	static const struct hit_settings none;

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
	return hit_settings(hit)->is_recording ? thread_slot_index() : 0;
}

SHARED uint32_t hit_pid(struct hit *hit)
{
	return runtime.identity->pid;
}

SHARED uint32_t hit_tid(struct hit *hit)
{
	return thread_id();
}

SHARED void hit_comm(struct hit *hit, char *to)
{
	static bool was_refused;

	if (safe_syscall(SYS_prctl, PR_GET_NAME, (long)to, 0, 0, 0) < 0)
		post_notice_once(&was_refused, NOTICE_SANDBOX, "prctl, so threads have no names");
}

SHARED uint64_t hit_register(struct hit *hit, uint32_t number)
{
	return number == NO_REGISTER ? 0 : hit->registers[number];
}

/* Through the kernel, so that a bad address is an error and not a crash. Returns the bytes read. */
static long read_untrusted(void *to, uint32_t size, uint64_t address)
{
	/* The kernel stops at a whole piece, so the piece on the first page is one of its own. */
	uint64_t on_first_page = SMALLEST_PAGE_BYTES - address % SMALLEST_PAGE_BYTES;
	uint64_t first = size < on_first_page ? size : on_first_page;
	struct iovec local = {to, size};
	struct iovec remote[] = {{(void *)address, first},
				 {(void *)(address + first), size - first}};

	/* By thread id, which still works when the main thread has left. */
	long done =
		safe_syscall(SYS_process_vm_readv, thread_id(), (long)&local, 1, (long)remote, 2);
	static bool was_refused;

	if (done == SANDBOX_REFUSAL)
		post_notice_once(&was_refused, NOTICE_SANDBOX,
				 "process_vm_readv, so strings cannot be read; use --by label");
	return done;
}

SHARED bool hit_read(struct hit *hit, void *to, uint32_t size, uint64_t address, bool is_declared)
{
	const char *from = (const char *)address;
	uint32_t done = 0;

	if (!is_declared)
		return read_untrusted(to, size, address) == size;
	for (; done + 8 <= size; done += 8)
		__builtin_memcpy((char *)to + done, from + done, 8);
	for (; done < size; done++)
		((char *)to)[done] = from[done];
	return true;
}

SHARED long hit_read_string(struct hit *hit, char *to, uint64_t address, bool is_declared)
{
	const long most = MAX_LABEL_BYTES + 1;
	const char *from = is_declared ? (const char *)address : to;
	long readable = is_declared ? most : read_untrusted(to, most, address);
	long length = 0;

	for (; length < readable && from[length]; length++)
		to[length] = from[length];
	for (long rest = length; !is_declared && rest < readable; rest++)
		to[rest] = '\0';
	return length < readable || length == most ? length : -1;
}

SHARED void *follow_ref(struct hit *hit, block_ref *ref, size_t size, bool create)
{
	block_ref offset = LOAD_ONCE(*ref);

	if (LIKELY(offset))
		return view_start() + offset;
	return create ? allocate_block(ref, size) : NULL;
}

SHARED struct series_block *series_block(struct hit *hit, uint32_t series, bool create)
{
	if (hit->block && hit->series == series)
		return hit->block;
	if (!LIKELY(hit->thread))
		return NULL;

	struct series_page *page = follow_ref(hit, &hit->thread->pages[series / SERIES_IN_A_PAGE],
					      sizeof(*page), create);

	hit->series = series;
	hit->block = LIKELY(page) ? follow_ref(hit, &page->series[series % SERIES_IN_A_PAGE],
					       sizeof(*hit->block), create)
				  : NULL;
	return hit->block;
}

SHARED bool hit_passes(struct hit *hit, const struct site_spec *site)
{
	return conditions_hold(hit, site);
}

SHARED uint32_t hit_series(struct hit *hit, const struct site_spec *site)
{
	return labelled_series(hit, site);
}

SHARED struct span_stack *hit_span_stack(struct hit *hit, uint32_t span, bool create)
{
	struct series_block *block = series_block(hit, span, create);

	return block ? &block->span_stack : NULL;
}

SHARED struct deep_frames *hit_deep_frames(struct hit *hit, uint32_t span, bool create)
{
	struct series_block *block = series_block(hit, span, create);

	return block ? follow_ref(hit, &block->deep_frames, sizeof(struct deep_frames), create)
		     : NULL;
}

SHARED struct key_bucket *hit_key_bucket(struct hit *hit, uint32_t index)
{
	return hit_process(hit) ? find_or_allocate_block(&shared_of(hit)->key_buckets[index],
							 sizeof(struct key_bucket))
				: NULL;
}

SHARED void hit_uses_keys(struct hit *hit)
{
	uint32_t number = hit_process(hit);

	if (number && !shared_of(hit)->processes[number - 1].uses_keys)
		shared_of(hit)->processes[number - 1].uses_keys = true;
}

SHARED struct label_table *hit_labels(struct hit *hit)
{
	return &shared_of(hit)->labels;
}

SHARED struct octave *hit_octave(struct hit *hit, uint32_t series, uint32_t octave)
{
	struct series_block *block = series_block(hit, series, true);

	return block ? follow_ref(hit, &block->octaves[octave], sizeof(struct octave), true) : NULL;
}

SHARED void hit_add(uint64_t *field, uint64_t amount)
{
	add_on_this_thread(field, amount);
}

SHARED void hit_count(struct hit *hit, uint32_t series, enum counter counter, int64_t change)
{
	struct series_block *block = series_block(hit, series, true);

	if (LIKELY(block))
		hit_add(&block->counters.of[counter], (uint64_t)change);
	else
		__sync_fetch_and_add(&shared_of(hit)->spare_counters[series].of[counter],
				     (uint64_t)change);
}

SHARED void hit_record(struct hit *hit, enum site_role role, const struct frame *frame,
		       uint64_t now)
{
	uint64_t payload = (uint64_t)frame->thread << 32 | frame->series;

	if (!ring_has_room() && !ring_make_room())
		return;
	if (role == ROLE_END)
		ring_put_long(ITEM_SPAN_END, now, frame->start_time, payload);
	else
		ring_put(role == ROLE_START ? ITEM_SPAN_START : ITEM_INSTANT, now, payload);
}

/* Only the kernel can tell where a call's time went, so the agent watches none. */
SHARED void hit_track_start(struct hit *hit, const struct site_spec *site,
			    const struct frame *frame)
{
}

SHARED void hit_track_end(struct hit *hit, const struct site_spec *site, const struct frame *frame,
			  uint32_t series, uint64_t elapsed)
{
}

SHARED void hit_forget(struct hit *hit, const struct frame *frame)
{
}
