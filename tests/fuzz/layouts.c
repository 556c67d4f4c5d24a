/* The targets that read memory which a traced process can write. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "core/agent_rings.h"
#include "engine/injected/area.h"
#include "engine/injected/tidy.h"
#include "engine/inproc/agent_notices.h"
#include "engine/inproc/agent_reaper.h"
#include "engine/inproc/agent_rings.h"
#include "engine/inproc/agent_tracking.h"
#include "tests/fuzz/fuzzer.h"
#include "view/latency/calls.h"

/* Each 12 bytes put a word into one of the parts. */
static void spoil_parts(char *const *parts, size_t count, size_t first_block,
			const struct input *input)
{
	for (size_t at = 0; at + 12 <= input->size; at += 12) {
		const unsigned char *bytes = (const unsigned char *)input->bytes + at;
		/* References are of use only if they point near the first block. */
		uint64_t word = bytes[3] & 1 ? first_block + (size_t)bytes[4] * BLOCK_ALIGNMENT : 0;

		if (!word)
			memcpy(&word, bytes + 4, sizeof(word));
		memcpy(parts[bytes[0] % count] + sizeof(word) * (bytes[1] + 256 * (bytes[2] % 4)),
		       &word, sizeof(word));
	}
}

static void spoil_memory(struct shared_memory *shared, const struct input *input)
{
	struct ring *ring = (struct ring *)((char *)(shared + 1) + VIEW_UNIT_BYTES);
	char *const parts[] = {(char *)&shared->bytes_used, (char *)shared->threads,
			       (char *)&shared->labels,	    (char *)shared->labels.labels,
			       (char *)shared->key_buckets, (char *)(shared + 1),
			       (char *)shared->notices,	    (char *)ring,
			       (char *)ring->items};

	shared->threads_used = 2;
	shared->threads[0].block = sizeof(*shared);
	shared->threads[0].ring = (block_ref)((char *)ring - (char *)shared);
	shared->bytes_used = shared->threads[0].ring + ring_bytes(LARGE_RING_ITEMS);
	shared->threads[0].ring_capacity = LARGE_RING_ITEMS;
	ring->head = FIRST_RING_POSITION + 64;
	spoil_parts(parts, COUNT_OF(parts), sizeof(*shared), input);
	/* More would only touch empty pages. */
	shared->threads_used %= 64;
}

void fuzz_agent(const struct input *input)
{
	struct agent_memory *memory = checked(agent_memory_new(
		&(struct hit_settings){.is_recording = true, .is_labelled = true}, &err));
	struct span_request request = {0};
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&request);
	struct filter_rules rules CLEANUP_IN_PLACE(filter_rules_free) = {.shortest_ns =
										 input->size % 2};
	struct recorder *recorder CLEANUP(recorder_free) = recorder_new(&rules);
	struct agent_calls calls CLEANUP_IN_PLACE(agent_calls_free) = {.recorder = recorder,
								       .spans = spans};
	struct agent_rings *rings = agent_rings_new(
		memory, &(struct agent_clock){.kind = CLOCK_BY_VDSO}, &calls, spans, 0);
	struct snapshot total CLEANUP_IN_PLACE(snapshot_free) = {0};

	VEC_ADD(spans->spans)->id = "a:b";
	recorder->has_values = input->size % 4 < 2;
	recorder_begin(recorder, nowhere, json_object());
	spoil_memory(memory->shared, input);
	agent_rings_drain(rings, true);
	recorder_end_threads(recorder, 0);
	recorder_finish(recorder, json_object());
	report_notices(memory, &quiet);
	reap_earlier_program(memory, 1);
	agent_memory_read(memory, spans, &total);
	agent_rings_free(rings);
	agent_memory_free(memory);
}

/* Starts from one slow call and one open one. */
static void spoil_tracking(struct agent_memory *memory, const struct input *input)
{
	struct shared_memory *shared = memory->shared;
	struct call_tracking *tracking = memory->tracking;
	block_ref places = (block_ref)shared->bytes_used;
	block_ref kept = places + 8192;
	block_ref slot = kept + 8192;
	char *base = (char *)shared;
	struct kept_call *open = (struct kept_call *)(base + kept);
	char *const parts[] = {(char *)&tracking->slow.floor_ns,
			       (char *)tracking->slow_slots,
			       (char *)tracking->picked,
			       (char *)&shared->labels,
			       base + places,
			       base + kept,
			       base + slot};

	shared->bytes_used = slot + slow_slot_bytes(0) + 8192;
	tracking->levels[0] = places;
	tracking->slow_slots[0] = slot;
	tracking->slot_states[0] = SLOT_IS_FULL + 1;
	*(block_ref *)(base + places) = kept;
	open->call.key.start_ns = open->call.tid = 1;
	spoil_parts(parts, COUNT_OF(parts), places, input);
}

void fuzz_tracking(const struct input *input)
{
	struct engine_options options = {
		.query.settings = {.is_labelled = true, .tracks_calls = TRACKS_DETAILS},
		.tracking = {.finds_slow = true, .slow_limit = 4, .stuck_ns = 1},
	};
	struct agent_memory *memory = checked(agent_memory_new(&options.query.settings, &err));
	struct span_request request = {0};
	struct span_set *spans CLEANUP(span_set_free) = span_set_new(&request);
	struct target target = {.options = &(struct target_options){0},
				.messages = &quiet,
				.modules.cache = &target.cache,
				.spaces.modules = &target.modules};
	struct call_reports calls CLEANUP_IN_PLACE(call_reports_free) = {0};
	struct agent_clock clock = {.kind = CLOCK_BY_VDSO};
	struct snapshot total = {0};
	struct agent_tracking tracking;

	VEC_ADD(spans->spans)->id = "a:b";
	agent_tracking_begin(&tracking, &target, spans, &options, &clock);
	agent_tracking_add(&tracking, memory);
	spoil_tracking(memory, input);
	agent_tracking_serve(&tracking, &calls);
	agent_tracking_take_slow(&tracking, &total, &total, &calls);
	print_calls(nowhere, &calls);
	print_call_objects(nowhere, &calls);
	agent_tracking_free(&tracking);
	address_spaces_free(&target.spaces);
	module_table_free(&target.modules);
	agent_memory_free(memory);
}

/* The input's file stands for the process's memory, and begins with an entry of its directory. */
void fuzz_injection(const struct input *input)
{
	struct remote remote = {.pid = getpid(), .memory_fd = input->fd};
	struct injection *injection CLEANUP(injection_free) = injection_read(&remote);
	struct area_entry *entry = injection->directory.areas;

	memcpy(entry, input->bytes, MIN(input->size, sizeof(*entry)));
	entry->state = AREA_PATCHED;
	area_is_in_place(injection, entry);
	FOR_EACH_UNIT (unit, area_of(injection, entry)) {
		FOR_EACH_HOOK (hook, unit)
			fwrite(hook, hook_bytes(hook), 1, nowhere);
		FOR_EACH_EDIT (edit, unit)
			fwrite(edit->before, 1, edit->size, nowhere);
	}
	entry->has_guests = true;
	dismiss_idle_guests(injection);
	mapping_list_free(&remote.mappings);
}
