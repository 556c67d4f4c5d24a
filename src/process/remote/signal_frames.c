#include "process/remote/signal_frames.h"

#include <fcntl.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/stop.h"
#include "process/proc.h"

/* A word that every frame has, and how many words before it the registers lie. */
#ifdef __x86_64__
/* The segments of 64-bit code. */
#define MARK 0x002b000000000033U
enum { ADDRESS_AT = 2, STACK_POINTER_AT = 3, RESULT_AT = 5 };
#else
/* The head of the floating-point registers. */
#define MARK 0x0000021046508001U
enum { ADDRESS_AT = 3, STACK_POINTER_AT = 4, RESULT_AT = 35 };
#endif

enum { SCANNED_WORDS = 8192, MOST_STACKS = 4, PAGES_AT_ONCE = 4096 };

/* These take some milliseconds, and a tenth of a second. */
#define USUAL_SEARCH_BYTES (UINT64_C(16) << 20)
#define THOROUGH_SEARCH_BYTES (UINT64_C(256) << 20)
#define MOST_LISTED_BYTES (UINT64_C(32) << 30)

static uint64_t words[SCANNED_WORDS];

/* Of `words`, which lay at `start`. Returns the stack pointer of a frame that leads elsewhere, or
 * 0. */
static uint64_t scan_words(uint64_t start, ssize_t size, signal_frames *frames)
{
	uint64_t elsewhere = 0;

	for (ssize_t i = RESULT_AT; i < size / (ssize_t)sizeof(*words); i++) {
		if (words[i] != MARK)
			continue;
		*VEC_ADD(*frames) = (struct signal_frame){
			words[i - ADDRESS_AT], start + (size_t)(i - ADDRESS_AT) * sizeof(*words),
			words[i - RESULT_AT]};
		if (words[i - STACK_POINTER_AT] - start >= (size_t)size)
			elsewhere = words[i - STACK_POINTER_AT];
	}
	return elsewhere;
}

void find_signal_frames(pid_t tid, uint64_t stack_pointer, signal_frames *frames)
{
	for (int stacks = 0; stack_pointer && stacks < MOST_STACKS; stacks++) {
		uint64_t start = stack_pointer & -sizeof(uint64_t);

		/* Unlike remote_read, this stops at the guard page of the next stack. */
		stack_pointer = scan_words(
			start,
			process_vm_readv(tid, &(struct iovec){words, sizeof(words)}, 1,
					 &(struct iovec){(void *)start, sizeof(words)}, 1, 0),
			frames);
	}
}

void find_frames_in(const struct remote *remote, const address_ranges *ranges,
		    signal_frames *frames)
{
	VEC_FOR (range, *ranges)
		for (uint64_t at = range->start; at < range->end;
		     at += sizeof(words) - RESULT_AT * sizeof(*words))
			scan_words(at,
				   pread(remote->memory_fd, words,
					 MIN(sizeof(words), range->end - at), (off_t)at),
				   frames);
}

bool signal_frame_refresh(const struct remote *remote, struct signal_frame *frame)
{
	uint64_t found[ADDRESS_AT + 1];

	if (!remote_read(remote, frame->kept_at, found, sizeof(found)))
		return false;
	frame->address = found[0];
	return found[ADDRESS_AT] == MARK;
}

/* Only pages that are there and are no file's, so that to read them costs the process nothing. */
static uint64_t list_own_pages(int page_map, const struct mapping *mapping, uint64_t most_bytes,
			       address_ranges *ranges)
{
	enum { IS_PRESENT_BIT = 63, IS_SHARED_BIT = 61 };
	uint64_t page_bytes = (uint64_t)getpagesize();
	uint64_t entries[PAGES_AT_ONCE];
	uint64_t listed_bytes = 0;

	for (uint64_t at = mapping->start; at < mapping->end && listed_bytes < most_bytes;) {
		ssize_t size = pread(page_map, entries,
				     MIN((mapping->end - at) / page_bytes, PAGES_AT_ONCE) *
					     sizeof(*entries),
				     (off_t)(at / page_bytes * sizeof(*entries)));

		if (size <= 0)
			break;
		for (size_t i = 0; i < (size_t)size / sizeof(*entries); i++, at += page_bytes) {
			if (!(entries[i] >> IS_PRESENT_BIT) || (entries[i] >> IS_SHARED_BIT & 1))
				continue;
			if (ranges->count == 0 || VEC_LAST(*ranges)->end != at)
				VEC_ADD(*ranges)->start = at;
			VEC_LAST(*ranges)->end = at + page_bytes;
			listed_bytes += page_bytes;
		}
	}
	return listed_bytes;
}

static int compare_sizes(const void *left, const void *right)
{
	const struct mapping *a = left;
	const struct mapping *b = right;

	return COMPARE(a->end - a->start, b->end - b->start);
}

bool list_possible_stacks(const struct remote *remote, address_ranges *ranges)
{
	if (!proc_handles_signals(remote->pid))
		return true;

	int page_map CLEANUP(close) =
		open(proc_live_path(remote->pid, "pagemap").text, O_RDONLY | O_CLOEXEC);
	VEC(struct mapping) writable = {0};
	uint64_t most_bytes = remote->may_switch_stacks && !stop_is_requested()
				      ? THOROUGH_SEARCH_BYTES
				      : USUAL_SEARCH_BYTES;
	uint64_t searched_bytes = 0;
	uint64_t listed_bytes = 0;
	bool is_whole = page_map >= 0;

	VEC_FOR (mapping, remote->mappings)
		if (mapping->is_writable)
			*VEC_ADD(writable) = *mapping;
	/* Stacks are small, and the largest mappings are the least likely to hold any. */
	VEC_SORT(writable, compare_sizes);
	for (size_t i = 0; is_whole && i < writable.count; i++) {
		listed_bytes += writable.items[i].end - writable.items[i].start;
		if (listed_bytes < MOST_LISTED_BYTES)
			searched_bytes += list_own_pages(page_map, &writable.items[i],
							 most_bytes - searched_bytes, ranges);
		is_whole = listed_bytes < MOST_LISTED_BYTES && searched_bytes < most_bytes;
	}
	VEC_FREE(writable);
	return is_whole;
}
