#include "agent/runtime/memory.h"

#include <linux/mman.h>

#include "agent/runtime/sandbox.h"
#include "agent/runtime/text.h"

/* With an old size of 0, mremap maps the same file once more, and needs no descriptor. */
static bool grow_view(uint64_t end)
{
	static bool has_failed;
	uint64_t size = view_bytes(LOAD_ONCE(runtime.view));

	while (size < end)
		size *= 2;
	size = size < runtime.file_bytes ? size : runtime.file_bytes;
	if (LOAD_ONCE(has_failed) || size < end)
		return false;

	/* In a running process with no guards this is refused, but the view is large from the
	 * start. */
	long start =
		safe_syscall(SYS_mremap, (long)runtime.shared, 0, (long)size, MREMAP_MAYMOVE, 0);

	if (!is_mapping(start)) {
		post_notice_once(&has_failed, NOTICE_NO_MEMORY);
		return false;
	}
	for (uintptr_t seen; view_bytes(seen = LOAD_ONCE(runtime.view)) < size;)
		if (__sync_bool_compare_and_swap(&runtime.view, seen,
						 (uintptr_t)start | size / VIEW_UNIT_BYTES))
			return true;
	safe_munmap((void *)start, size);
	return true;
}

bool view_reaches(uint64_t end)
{
	return end <= view_bytes(LOAD_ONCE(runtime.view)) || grow_view(end);
}

SHARED uint64_t room_after(uint64_t offset, enum block_use use)
{
	uint64_t start = arena_start(runtime.settings.is_labelled);
	uint64_t room = LOAD_ONCE(runtime.shared->room_bytes);
	uint64_t end = start + (use == FOR_COMMON_COUNTS ? room : room - room / 8);

	/* An offset in the header comes from a page that was emptied. */
	return offset >= start && offset < end ? end - offset : 0;
}

uint64_t room_left(void)
{
	return room_after(LOAD_ONCE(runtime.shared->bytes_used), FOR_HITS);
}

/* Many hits are at their deepest in here, so it has one frame. */
__attribute__((flatten)) void *find_or_allocate(block_ref *ref, size_t size, enum block_use use)
{
	size = (size + BLOCK_ALIGNMENT - 1) / BLOCK_ALIGNMENT * BLOCK_ALIGNMENT;
	for (;;) {
		block_ref found = LOAD_ONCE(*ref);
		uint64_t offset = found ?: LOAD_ONCE(runtime.shared->bytes_used);

		if (!found && room_after(offset, use) < size)
			break;
		if (!view_reaches(offset + size))
			return NULL;
		if (found)
			return view_start() + found;
		if (compare_and_swap(&runtime.shared->bytes_used, offset, offset + size) &&
		    __sync_bool_compare_and_swap(ref, 0, (block_ref)offset) && use == FOR_SPEED)
			__sync_fetch_and_add(&runtime.shared->own_counts_bytes, size);
	}
	if (use != FOR_SPEED && !LOAD_ONCE(runtime.shared->has_run_out))
		runtime.shared->has_run_out = true;
	return NULL;
}

void post_notice(enum notice_kind kind, const char *text)
{
	struct shared_memory *shared = runtime.shared;
	size_t size = text_length(text) + 1;

	for (struct notice *notice = shared->notices; notice < shared->notices + MAX_NOTICES;
	     notice++) {
		if (!__sync_bool_compare_and_swap(&notice->kind, NOTICE_NONE, NOTICE_BEING_WRITTEN))
			continue;

		size_t cut = size > sizeof(notice->text) ? size - sizeof(notice->text) : 0;

		put_bytes(notice->text, text + cut, size - cut);
		notice->pid = runtime.is_in_tracers_namespace ? runtime.identity->pid : 0;
		__atomic_store_n(&notice->kind, kind, __ATOMIC_RELEASE);
		return;
	}
	__sync_fetch_and_add(&shared->notices_lost, 1);
}

void post_notice_once(bool *was_posted, enum notice_kind kind)
{
	if (!LOAD_ONCE(*was_posted) && !__atomic_exchange_n(was_posted, true, __ATOMIC_RELAXED))
		post_notice(kind, "");
}
